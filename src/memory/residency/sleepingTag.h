#pragma once

#include "memory/residency/sleepingPages.h"

#include <deque>

namespace tensorhold
{

//! A tag's pages in all pools, from the start of its sleep to the end of its wake. Not thread-safe.
//! Invariant: the tag is marked as asleep exactly as long as this lives. No step loses contents that are to be kept, so
//! after any failure the tag can be woken, or put wholly to sleep.
class SleepingTag
{
public:
    //! The pages in the pools that still exist, which it keeps from being destroyed.
    struct InPools
    {
        std::vector<SleepingPages*> pages;
        std::vector<std::shared_ptr<detail::pool::Pool>> pools;
    };

    explicit SleepingTag(TagId tag);
    SleepingTag(SleepingTag const&) = delete;
    SleepingTag& operator=(SleepingTag const&) = delete;
    //! The pages must be in place.
    ~SleepingTag();

    //! Waits for all work, and gives the pages a backup from `store`, or one of zeros if that is empty. Changes no page
    //! that has contents. Returns the bytes of the pages that the tag had.
    [[nodiscard]] std::size_t prepareSleep(BackingStore const& store, char const* operation);

    //! For pages that have all been evicted. It is the point of no return, so it does not fail. A page that the driver
    //! does not take goes at the next try or trim.
    void completeSleep() noexcept;

    //! For a tag that is put to sleep again, which may have stopped half-way. Returns the bytes of the pages that it
    //! had.
    [[nodiscard]] std::size_t resumeSleep(bool keepsContents, char const* operation);

    //! Takes the results of runPaging. Without a `stream`, it waits for them. Keeps the backups for the next sleep.
    void completeWake(InPools const& inPools, std::vector<std::unique_ptr<Backup::Restore>> restores,
        std::optional<StreamRef> stream);

    //! Gives up the memory that a failed wake has taken.
    void evictAgain();

    [[nodiscard]] InPools listPages();

    //! The bytes of the GPU pages that the tag has to itself.
    [[nodiscard]] std::size_t countPageBytes() const;

    void validate();

private:
    TagId mTag;
    std::deque<SleepingPages> mPages;
};

//! Makes the later work of `stream` wait for `fences`.
void holdBack(StreamRef stream, Fences const& fences);

} // namespace tensorhold
