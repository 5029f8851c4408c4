#pragma once

#include "device/pageSource.h"
#include "memory/runtime/lentPage.h"
#include "tensorhold/memory/devicePool.h"

#include <map>
#include <memory>
#include <vector>

namespace tensorhold::detail::pool
{

//! Creates and releases a pool's physical pages, and counts them. Not thread-safe.
//! Invariants: the reserved bytes are those of the pages created and not yet released; no page is created beyond the
//! limit.
class PageSupply
{
public:
    PageSupply(std::unique_ptr<PageSource> source, std::size_t limit);

    //! Throws OutOfMemory at the limit, or if the source has no memory.
    [[nodiscard]] PageHandle create(std::size_t size);

    //! The same, but takes a returned page if one has that size. Otherwise it first releases as many bytes of them.
    [[nodiscard]] PageHandle reuseOrCreate(std::size_t size);

    //! Throws OutOfMemory unless the limit has room for so many more bytes.
    void requireRoom(std::size_t bytes) const;

    //! Says that the pages created so far are in use, so that they count towards the peak.
    void notePeak() noexcept;

    //! Releases a page that was created for a step which then failed, as if it had never been made.
    void undoCreate(PageHandle page, std::size_t size) noexcept;

    //! Takes back a page that is mapped nowhere. It counts as reserved until releaseReturned.
    void takeBack(PageHandle page, std::size_t size);

    //! If the driver refuses one, that and the rest stay for the next call.
    void releaseReturned();

    //! For a page that is shared with other processes. It is recalled from them before its release.
    [[nodiscard]] std::shared_ptr<LentPage> lend(PageHandle page);

    //! The most that could be reserved now: the limit, or less if the device is short of memory.
    [[nodiscard]] std::size_t findCeiling() const;

    //! The most that could ever be reserved under the present limit. Makes no driver call.
    [[nodiscard]] std::size_t getHighestCeiling() const noexcept;

    [[nodiscard]] std::size_t getLimit() const noexcept
    {
        return mLimit;
    }

    void setLimit(std::size_t bytes) noexcept
    {
        mLimit = bytes;
    }

    [[nodiscard]] std::size_t getReservedBytes() const noexcept
    {
        return mReservedBytes;
    }

    //! For addresses and mappings. Pages come only from this class.
    [[nodiscard]] PageSource& getSource() const noexcept
    {
        return *mSource;
    }

    //! Fills in the reserved bytes, their peak, and the counts of pages created and released.
    void report(PoolStats& stats) const noexcept;

    void resetPeak() noexcept
    {
        mPeakReservedBytes = mReservedBytes;
    }

    //! `placedBytes` are those of the pages that the caller has.
    void validate(std::size_t placedBytes) const;

private:
    struct ReturnedPage
    {
        PageHandle handle;
        std::size_t size;
    };

    void releaseLastReturned();
    void release(PageHandle page, std::size_t size);

    std::unique_ptr<PageSource> mSource;
    std::size_t mLimit;
    std::vector<ReturnedPage> mReturned;
    std::map<PageHandle, std::shared_ptr<LentPage>> mLent;
    std::size_t mReservedBytes{};
    std::size_t mPeakReservedBytes{};
    std::uint64_t mPagesCreated{};
    std::uint64_t mPagesReleased{};
};

} // namespace tensorhold::detail::pool
