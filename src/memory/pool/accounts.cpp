#include "memory/pool/accounts.h"

#include "core/invariant.h"
#include "core/sizeMath.h"

#include <limits>
#include <mutex>

namespace tensorhold::detail::pool
{
namespace
{

//! A meter that has not been used for this many rounds of sharing leaves the list, so that quiet streams cost nothing.
constexpr int kMostRoundsUnused = 8;

constexpr std::uint64_t kMostGathersForExactLowWater = 4096;

//! A hit holds its lock for some nanoseconds, and a miss for as long as it plans. While we wait for one of the latter,
//! we hold no other, so that the other streams' hits go on.
void lockAll(std::span<Meter* const> meters) noexcept
{
    constexpr int kTriesWithinAHit = 2048;
    for (std::size_t count = 0; count < meters.size();)
    {
        auto& lock = meters[count]->lock;
        bool isLocked = false;
        for (int tries = 0; !isLocked && tries < kTriesWithinAHit; ++tries)
        {
            isLocked = lock.tryLock();
        }
        if (isLocked)
        {
            ++count;
            continue;
        }
        std::ranges::for_each(meters.first(std::exchange(count, 0)), &SpinLock::unlock, &Meter::lock);
        std::scoped_lock const isFreeAgain{lock};
    }
}

} // namespace

bool Accounts::read(Meter& meter) noexcept
{
    std::int64_t anyChange = 0;
    std::int64_t anyNegative = 0;
    for (std::size_t counter = 0; counter < kCOUNTERS; ++counter)
    {
        auto const added = std::exchange(meter.mAdded[counter], 0);
        auto const removed = std::exchange(meter.mRemoved[counter], 0);
        mTotals.added[counter] += added;
        mTotals.removed[counter] += removed;
        meter.mAllowance[counter] += counter < kLIVE_BYTES ? 0 : removed - added;
        anyChange |= added | removed;
        anyNegative |= meter.mAllowance[counter];
    }
    meter.mWasUsed |= anyChange != 0;
    return anyNegative < 0;
}

template <typename Action>
void Accounts::gather(Meter* asking, Action const& action)
{
    std::scoped_lock const guard{mLock};
    // Only the holder of mLock changes this flag.
    bool mustShare = asking != nullptr && !asking->mIsListed;
    if (mustShare)
    {
        mListed.push_back(asking);
    }
    lockAll(mListed);
    for (auto* const meter : mListed)
    {
        meter->mIsListed = true;
        mustShare |= read(*meter);
    }
    if (mustShare)
    {
        shareOut(asking);
    }
    action();

    // Shares of the room above the low water catch the very free that passes it, so a repeated step resets its layout
    // at the same call each time. Threads that go on for long above it each get all the room, and so ask less often.
    auto const sharers
        = ++mGathersAtLowWater < kMostGathersForExactLowWater ? std::max<std::size_t>(mListed.size(), 1) : 1;
    auto const mayFree = mLowWater == 0
        ? std::numeric_limits<std::int64_t>::max()
        : static_cast<std::int64_t>(subtractOrZero(mTotals[kUSED_BYTES], mLowWater) / sharers);
    auto const unlockAndTellIfUnlisted = [mayFree](Meter* meter)
    {
        bool const isListed = meter->mIsListed;
        meter->mMayFree = isListed ? mayFree : -1;
        meter->lock.unlock();
        return !isListed;
    };
    std::erase_if(mListed, unlockAndTellIfUnlisted);
}

void Accounts::shareOut(Meter* asking) noexcept
{
    std::int64_t users = 0;
    Counts anyNegative{};
    for (auto* const meter : mListed)
    {
        meter->mRoundsUnused = std::exchange(meter->mWasUsed, false) || meter == asking ? 0 : meter->mRoundsUnused + 1;
        users += meter->mRoundsUnused == 0 ? 1 : 0;
        std::ranges::transform(anyNegative, meter->mAllowance, anyNegative.begin(), std::bit_or{});
        if (meter->mRoundsUnused > kMostRoundsUnused)
        {
            meter->mIsListed = false;
            meter->mAllowance = {};
        }
    }
    for (std::size_t counter = kLIVE_BYTES; counter < kCOUNTERS; ++counter)
    {
        if (anyNegative[counter] < 0)
        {
            shareOut(counter, users);
        }
    }
}

void Accounts::shareOut(std::size_t counter, std::int64_t users) noexcept
{
    auto const current = static_cast<std::int64_t>(mTotals[counter]);
    auto& peak = mTotals.peaks[counter];
    peak = std::max(peak, current);
    // With several users half of the room is kept back, for those who turn out to need more than their shares.
    auto const share = users == 1 ? peak - current : (peak - current) / (2 * users);
    auto rest = peak - current - share * users;
    for (auto* const meter : mListed)
    {
        // Room that is too little to divide stays with those who had it. A thread that frees one block and then
        // allocates one so keeps its room, however many others do the same.
        auto const kept = share == 0 ? std::clamp<std::int64_t>(meter->mAllowance[counter], 0, rest) : 0;
        meter->mAllowance[counter] = (meter->mRoundsUnused == 0 ? share : 0) + kept;
        rest -= kept;
    }
    mUnshared[counter] = rest;
    mLastShares[counter] = share;
}

bool Accounts::topUp(Meter& meter) noexcept
{
    std::scoped_lock const guard{mLock};
    std::scoped_lock const metersGuard{meter.lock};
    bool wasShort = false;
    for (std::size_t counter = kLIVE_BYTES; counter < kCOUNTERS && meter.mIsListed; ++counter)
    {
        auto const lack = -meter.raise(counter, 0);
        if (lack > mUnshared[counter])
        {
            return false;
        }
        if (lack > 0)
        {
            auto const grant = std::min(lack + mLastShares[counter] / 2, mUnshared[counter]);
            meter.mAllowance[counter] += grant;
            mUnshared[counter] -= grant;
            wasShort = true;
        }
    }
    return wasShort;
}

bool Accounts::reconcile(Meter& meter)
{
    if (topUp(meter))
    {
        return false;
    }
    bool isLow = false;
    gather(&meter, [&] { isLow = mTotals[kUSED_BYTES] < mLowWater; });
    return isLow;
}

Totals Accounts::getTotals()
{
    Totals totals;
    gather(nullptr, [&] { totals = mTotals; });
    return totals;
}

void Accounts::setLowWater(std::size_t usedBytes)
{
    gather(nullptr,
        [&]
        {
            mLowWater = usedBytes;
            mGathersAtLowWater = 0;
        });
}

void Accounts::resetPeaks(Counter first, Counter end)
{
    gather(nullptr,
        [&]
        {
            for (std::size_t counter = first; counter < end; ++counter)
            {
                mTotals.peaks[counter] = static_cast<std::int64_t>(mTotals[counter]);
                mUnshared[counter] = 0;
                std::ranges::for_each(mListed, [counter](Meter* meter) { meter->mAllowance[counter] = 0; });
            }
        });
}

template <typename Change>
void Accounts::count(Change const& change)
{
    std::unique_lock guard{mOwn.lock};
    if (change(mOwn))
    {
        guard.unlock();
        reconcile(mOwn);
    }
}

void Accounts::addBlock(Block block)
{
    if (block.tag != 0)
    {
        mTags.find(block.tag)->add(block.getTally());
    }
    count([block](Meter& meter) { return meter.add(block); });
}

void Accounts::removeBlock(Block block, bool isAsleep)
{
    removeFromTag(block.tag, block.getTally(), isAsleep);
    count([&](Meter& meter) { return meter.remove(block, isAsleep); });
}

void Accounts::removeFromTag(TagId tag, Tally amount, bool isAsleep) noexcept
{
    if (tag != 0)
    {
        auto& account = *mTags.find(tag);
        account.remove(amount);
        account.asleep -= isAsleep ? amount : Tally{};
    }
}

void Accounts::resize(TagId tag, Tally before, Tally after, bool isAsleep)
{
    // Only the difference is counted, since other threads read the tag's total against its limit meanwhile.
    Tally const kept{std::min(before.liveBytes, after.liveBytes), std::min(before.roundedBytes, after.roundedBytes)};
    before -= kept;
    after -= kept;
    removeFromTag(tag, before, isAsleep);
    if (tag != 0)
    {
        mTags.find(tag)->add(after);
    }
    count(
        [&](Meter& meter)
        {
            bool const needsReconciling = meter.remove(isAsleep ? Tally{} : before);
            return meter.add(after) || needsReconciling;
        });
}

void Accounts::putToSleep(TagId tag, Tally amount)
{
    mTags.find(tag)->asleep += amount;
    count([amount](Meter& meter) { return meter.remove(amount); });
    forgetPeakUse();
}

void Accounts::wake(TagId tag, Tally amount)
{
    mTags.find(tag)->asleep -= amount;
    count([amount](Meter& meter) { return meter.add(amount); });
}

void Accounts::countForFramework(std::size_t bytes, std::size_t requested, bool isFreed)
{
    count([&](Meter& meter)
        { return isFreed ? meter.removeForFramework(bytes, requested) : meter.addForFramework(bytes, requested); });
}

void Accounts::report(PoolStats& stats)
{
    auto const totals = getTotals();
    stats.liveBytes = totals[kLIVE_BYTES];
    stats.usedBytes = totals[kUSED_BYTES];
    stats.peakLiveBytes = static_cast<std::size_t>(totals.peaks[kLIVE_BYTES]);
    stats.allocations = totals.countAllocations();
    stats.frees = static_cast<std::uint64_t>(totals.removed[kBLOCKS]);
    for (auto const& account : mTags.list())
    {
        stats.sleepingBytes += account.asleep.liveBytes;
    }
}

void Accounts::validate(Accounts& recount)
{
    auto const counted = recount.getTotals();
    bool isWithinPeaks = true;
    Totals totals;
    gather(nullptr,
        [&]
        {
            totals = mTotals;
            for (std::size_t counter = kLIVE_BYTES; counter < kCOUNTERS; ++counter)
            {
                auto most = static_cast<std::int64_t>(totals[counter]) + mUnshared[counter];
                std::ranges::for_each(mListed, [&](Meter const* meter) { most += meter->mAllowance[counter]; });
                isWithinPeaks &= most <= totals.peaks[counter];
            }
        });
    require(isWithinPeaks, "the allowances cannot pass a peak");
    for (std::size_t counter = 0; counter < kCOUNTERS; ++counter)
    {
        // A framework has allocations beyond its blocks with a note.
        require(counter < kFRAMEWORK ? totals[counter] == counted[counter] : totals[counter] >= counted[counter],
            "the statistics count the live memory");
    }
    mTags.validate(recount.mTags);
}

} // namespace tensorhold::detail::pool
