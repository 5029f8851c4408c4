#pragma once

#include "memory/residency/sleepingPages.h"

#include <deque>

namespace tensorhold
{

//! Gives one pool's sleeping pages memory again, a run at a time, and queues each run's contents as soon as it has
//! some. Not thread-safe. Invariant: no transfer is queued for addresses that lack pages.
class PageIn
{
public:
    //! Its own needs leave `spareBytes` of the card's free memory alone.
    PageIn(SleepingPages& pages, std::size_t spareBytes);

    [[nodiscard]] SleepingPages& getPages() const noexcept
    {
        return mPages;
    }

    [[nodiscard]] bool isDone() const noexcept
    {
        return mNext == mRuns.size();
    }

    [[nodiscard]] std::size_t countBytesLeft() const noexcept;

    //! Lets tryAdvance take so many more bytes of memory.
    void allow(std::size_t bytes) noexcept
    {
        mAllowance += bytes;
    }

    //! Restores the next run, and returns its bytes. Returns 0 instead if that takes more than is allowed or free, or
    //! if the link has enough to do.
    std::size_t tryAdvance();

    //! The same, but makes room if it must. It first waits while the link has enough to do, for which only runs
    //! with `isPaced` count.
    std::size_t advance(bool isPaced);

    //! Once it is done. Null if there were no contents to restore.
    [[nodiscard]] std::unique_ptr<Backup::Restore> takeRestore() noexcept
    {
        return std::move(mRestore);
    }

private:
    struct QueuedRun
    {
        std::size_t bytes;
        Fences fences;
    };

    //! Forgets the runs that have arrived. True if the rest are enough for the link.
    [[nodiscard]] bool pollIsLinkBusy();
    //! For the next run, which has pages. Returns its bytes.
    std::size_t queueContents(bool isPaced);

    SleepingPages& mPages;
    std::vector<SleepingPages::Run> mRuns;
    std::unique_ptr<Backup::Restore> mRestore;
    std::size_t mNext{};
    std::size_t mAllowance{};
    std::deque<QueuedRun> mQueued;
    std::size_t mQueuedBytes{};
};

} // namespace tensorhold
