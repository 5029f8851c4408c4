#pragma once

#include "memory/residency/backup.h"
#include "memory/residency/reservation.h"

namespace tensorhold
{

//! A sleeping tag's pages in one pool, and the backup of their contents. Pages leave in address order. Not thread-safe.
//! Only its destructor and keepPool may run after the pool is gone.
//!
//! Invariants: a page is saved before it is evicted, and evicted before it is released; the backup has the contents of
//! the saved ones, and those that were not released have their own.
class SleepingPages
{
public:
    //! Whole pages of one reservation, which are evicted and restored together.
    struct Run
    {
        Range addresses;
        detail::pool::Reservation* reservation;
    };

    SleepingPages(
        detail::pool::Pool& pool, TagId tag, std::vector<std::shared_ptr<detail::pool::Reservation>> reservations);

    //! Null once the pool is destroyed.
    [[nodiscard]] std::shared_ptr<detail::pool::Pool> keepPool() const noexcept
    {
        return mWeakPool.lock();
    }

    [[nodiscard]] detail::pool::Pool& getPool() const noexcept
    {
        return *mPool;
    }

    //! Finds what memory has contents, releases the pages that have none, and merges released ones. Freed memory whose
    //! work is not done by a `deadline` counts as contents.
    void survey(char const* operation, std::optional<std::chrono::steady_clock::time_point> deadline = {});

    //! As of the last survey, in address order.
    [[nodiscard]] std::span<Run const> getRuns() const noexcept
    {
        return mRuns;
    }

    [[nodiscard]] std::vector<Run> listEvictedRuns() const;
    [[nodiscard]] std::size_t countRunBytes() const noexcept;
    //! The memory that restoring all the runs takes.
    [[nodiscard]] std::size_t countMissingBytes() const;

    //! Memory that is about to be given up, or taken, by others.
    struct Forecast
    {
        std::size_t leavingPool{};
        std::size_t leavingDevice{}; //!< With that.
        std::size_t takenOnDevice{};
    };

    //! Throws OutOfMemory unless the pool and its device can be given room for the missing bytes.
    void requireRoom(Forecast forecast, char const* operation) const;

    [[nodiscard]] TagId getTag() const noexcept
    {
        return mTag;
    }

    void setBackup(std::unique_ptr<Backup> backup) noexcept
    {
        mBackup = std::move(backup);
    }

    [[nodiscard]] std::unique_ptr<Backup> takeBackup() noexcept
    {
        return std::move(mBackup);
    }

    //! Of the contents that are not saved yet. Null if there are none.
    [[nodiscard]] std::unique_ptr<Backup::Save> beginSave() const;

    [[nodiscard]] Address getSavedBelow() const noexcept
    {
        return mSavedBelow;
    }

    void noteSavedBelow(Address address) noexcept
    {
        mSavedBelow = address;
    }

    //! Of the contents that have left their pages. Null if no page was released.
    [[nodiscard]] std::unique_ptr<Backup::Restore> beginRestore(std::size_t spareBytes) const;

    //! The runs below `run` are evicted, and it is saved.
    void evict(Run run);
    //! Gives up the memory of the evicted pages, whose contents are saved, and returns its bytes. It stays reserved,
    //! for another tag's wake, until returnToDriver.
    std::size_t releaseEvicted();
    void returnToDriver() const;
    //! Undoes a wake that has failed, of which no work is left.
    void evictAgain() const;

    //! Keeps the memory that a restore writes from reuse until its `fences` have passed. False if some has been freed
    //! since the survey.
    [[nodiscard]] bool protectContents(Fences const& fences) const;

    //! Counts the memory as awake again.
    void markAwake() const;

    void validate() const;

private:
    std::weak_ptr<detail::pool::Pool> mWeakPool;
    detail::pool::Pool* mPool;
    TagId mTag;
    std::vector<std::shared_ptr<detail::pool::Reservation>> mReservations;
    std::vector<Range> mContents;
    std::vector<Run> mRuns;
    std::unique_ptr<Backup> mBackup;
    Address mSavedBelow{};
    Address mEvictedBelow{};
    Address mReleasedBelow{};
};

} // namespace tensorhold
