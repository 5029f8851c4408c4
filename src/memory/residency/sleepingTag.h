#pragma once

#include "memory/residency/backup.h"
#include "memory/residency/reservation.h"

namespace tensorhold
{

//! A tag's reservations in all pools, from the start of its sleep to the end of its wake. Not thread-safe.
//! Invariant: the tag is marked as asleep exactly as long as this lives. Every step can be repeated after a failure,
//! and none loses contents that are to be kept.
class SleepingTag
{
public:
    explicit SleepingTag(TagId tag);
    SleepingTag(SleepingTag const&) = delete;
    SleepingTag& operator=(SleepingTag const&) = delete;
    //! The pages must be in place.
    ~SleepingTag();

    //! Waits for all work, and saves the contents to `store` unless that is empty. Changes no page that has contents.
    //! Returns the bytes of the pages that the tag had.
    [[nodiscard]] std::size_t prepare(BackingStore const& store);

    //! Can be undone by `restore`, since the pages still exist.
    void evict();
    void restore();

    //! The point of no return, so it does not fail. A page that the driver does not take goes at the next try or trim.
    void release(bool keepsContents);

    [[nodiscard]] bool isReleased() const noexcept
    {
        return mIsReleased;
    }

    //! Puts pages back, with the contents or zeros. After a failure the tag is as it was. Otherwise its
    //! backups are kept for its next sleep.
    void wake();

    //! The bytes of the GPU pages that the tag has to itself.
    [[nodiscard]] std::size_t countPageBytes() const;

private:
    struct InPool
    {
        std::weak_ptr<detail::pool::Pool> pool;
        std::vector<std::shared_ptr<detail::pool::Reservation>> reservations;
        std::unique_ptr<Backup> backup{};
        std::vector<Range> contents{};
    };

    //! These two skip the pools that have been destroyed.
    void forEachPool(std::function<void(detail::pool::Pool&, InPool&)> const& visit);
    void forEachReservation(void (detail::pool::Reservation::*step)());

    //! Waits for all devices, and finds what memory has contents.
    void findContents(char const* operation);

    TagId mTag;
    std::vector<InPool> mPools;
    bool mIsReleased{};
};

} // namespace tensorhold
