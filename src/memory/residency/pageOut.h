#pragma once

#include "memory/residency/sleepingPages.h"

namespace tensorhold
{

//! Saves the contents of one pool's sleeping pages, and evicts each run as soon as it is saved. It goes on where an
//! earlier one stopped. Not thread-safe.
//! Invariant: no run is evicted before its contents are in the backup.
class PageOut
{
public:
    explicit PageOut(SleepingPages& pages)
        : mPages{pages}
        , mSave{pages.beginSave()}
    {
    }

    [[nodiscard]] SleepingPages& getPages() const noexcept
    {
        return mPages;
    }

    [[nodiscard]] bool isDone() const noexcept
    {
        return !mSave && mEvictedRuns == mPages.getRuns().size();
    }

    [[nodiscard]] bool isShortOfRoom() const noexcept
    {
        return mSave && mSave->isShortOfRoom();
    }

    //! Evicts one run, and returns its bytes. If none is saved yet, it takes a step of the save instead.
    std::size_t advance()
    {
        if (auto const runs = mPages.getRuns().subspan(mEvictedRuns);
            !runs.empty() && runs.front().addresses.end <= mPages.getSavedBelow())
        {
            mPages.evict(runs.front());
            ++mEvictedRuns;
            return runs.front().addresses.size();
        }
        if (mSave)
        {
            mPages.noteSavedBelow(mSave->advance());
        }
        if (mPages.getSavedBelow() == kAllAddresses.end)
        {
            mSave.reset();
        }
        return 0;
    }

private:
    SleepingPages& mPages;
    std::unique_ptr<Backup::Save> mSave;
    std::size_t mEvictedRuns{};
};

} // namespace tensorhold
