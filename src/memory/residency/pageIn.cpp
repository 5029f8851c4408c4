#include "memory/residency/pageIn.h"

#include "tensorhold/core/byteSize.h"

#include <numeric>

namespace tensorhold
{
namespace
{

//! Enough for the link to outlast a slow driver call, and little enough that a sleep on another thread, which waits for
//! the whole device, is soon past it.
constexpr std::size_t kMostQueuedBytes = 768 * kMiB;

} // namespace

PageIn::PageIn(SleepingPages& pages, std::size_t spareBytes)
    : mPages{pages}
    , mRuns{pages.listEvictedRuns()}
    , mRestore{pages.beginRestore(spareBytes)}
{
}

std::size_t PageIn::countBytesLeft() const noexcept
{
    auto const runs = std::span{mRuns}.subspan(mNext);
    return std::accumulate(runs.begin(), runs.end(), std::size_t{0},
        [](std::size_t sum, SleepingPages::Run const& run) { return sum + run.addresses.size(); });
}

std::size_t PageIn::tryAdvance()
{
    if (isDone() || mRuns[mNext].addresses.size() > mAllowance || pollIsLinkBusy()
        || !mRuns[mNext].reservation->tryRestore(mRuns[mNext].addresses))
    {
        return 0;
    }
    mAllowance -= mRuns[mNext].addresses.size();
    return queueContents(true);
}

std::size_t PageIn::advance(bool isPaced)
{
    if (isDone())
    {
        return 0;
    }
    while (pollIsLinkBusy())
    {
        std::ranges::for_each(mQueued.front().fences, &Fence::synchronize);
    }
    mRuns[mNext].reservation->restore(mRuns[mNext].addresses);
    return queueContents(isPaced);
}

bool PageIn::pollIsLinkBusy()
{
    while (mQueuedBytes > kMostQueuedBytes && std::ranges::all_of(mQueued.front().fences, &Fence::hasPassed))
    {
        mQueuedBytes -= mQueued.front().bytes;
        mQueued.pop_front();
    }
    return mQueuedBytes > kMostQueuedBytes;
}

std::size_t PageIn::queueContents(bool isPaced)
{
    auto const bytes = mRuns[mNext++].addresses.size();
    if (mRestore)
    {
        mRestore->queueBelow(isDone() ? kAllAddresses.end : mRuns[mNext].addresses.begin);
        if (isPaced && !isDone())
        {
            mQueued.push_back({bytes, mRestore->placeFences()});
            mQueuedBytes += bytes;
        }
    }
    return bytes;
}

} // namespace tensorhold
