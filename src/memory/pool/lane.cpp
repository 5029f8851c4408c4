#include "memory/pool/lane.h"

#include <algorithm>
#include <limits>

namespace tensorhold::detail::pool
{
namespace
{

// How many frees on a foreign stream each record an event: at its start, and after another stream has wanted memory.
constexpr int kEventsAtStart = 128;
constexpr int kEventsOnDemand = 4096;

bool recordsEvents(Timeline const& timeline) noexcept
{
    return timeline.is(Timeline::Kind::kFOREIGN) && !timeline.spansDevice();
}

} // namespace

Lane::Lane(Timeline timeline, ArenaId arena, SpinLock& lock)
    : mState{timeline.is(Timeline::Kind::kKNOWN) && !timeline.spansDevice() ? timeline.getState() : nullptr}
    , mHighestLevel{recordsEvents(timeline) ? 0 : std::numeric_limits<std::int64_t>::max()}
    , mEventsWanted{recordsEvents(timeline) ? kEventsAtStart : 0}
    , mTimeline{std::move(timeline)}
    , mArena{arena}
    , mLock{lock}
{
    // A graph keeps what it covers for its whole life, so it covers no more than it used.
    for (auto& stock : mStocks)
    {
        stock.open = RangeCover{mTimeline.is(Timeline::Kind::kCAPTURE)};
    }
}

void Lane::noteDemand() noexcept
{
    mHasIgnoredDemand = mEventsWanted == kEventsOnDemand;
    mEventsWanted = recordsEvents(mTimeline) ? kEventsOnDemand : 0;
}

bool Lane::isSilent() const noexcept
{
    return recordsEvents(mTimeline) && lacksDeviceFence();
}

void Lane::noteDeviceAwaited(std::uint64_t fenceNumber)
{
    if (isSilent() && mSealed.back().milestone.isCoveredByWait(fenceNumber))
    {
        mSealed.clear();
        mStocks[kSMALL].mayHaveIdle = mStocks[kLARGE].mayHaveIdle = true;
    }
}

void Lane::recordEvent()
{
    // Kept until the lock is let go, since the end of a fence may be a driver call.
    auto const superseded = mSealed.empty() ? Milestone{} : mSealed.back().milestone;
    auto guard = lock();
    if (recordsEvents(mTimeline) && (hasOpenWork() || lacksDeviceFence()))
    {
        mHighestLevel = std::max(mHighestLevel, mLevel);
        mFreesSinceEvent = 0;
        mEventsWanted = std::max(mEventsWanted - 1, 0);
        sealOpenWork(mSealed.size() >= kMostSealed);
        guard.unlock();
        mSealed.back().milestone = mTimeline.mark();
    }
}

Milestone Lane::mark() const
{
    if (mState != nullptr)
    {
        return Milestone::ofStream(mState->shared_from_this(), mEpoch);
    }
    return recordsEvents(mTimeline) ? Milestone::ofSilentFree(mTimeline.getDevice()) : mTimeline.mark();
}

Milestone Lane::getLastWork() const
{
    return hasOpenWork() || mSealed.empty() ? mark() : mSealed.back().milestone;
}

bool Lane::isBusy(SizeClass sizeClass, Range range) const noexcept
{
    return mStocks[sizeClass].open.overlaps(range)
        || std::ranges::any_of(mSealed, [&](Sealed const& sealed) { return sealed.covers[sizeClass].overlaps(range); });
}

bool Lane::hasBusy(SizeClass sizeClass) const noexcept
{
    return !mStocks[sizeClass].free.empty() && isBusy(sizeClass, kAllAddresses);
}

RangeAllocator& Lane::stock(SizeClass sizeClass)
{
    auto& stock = mStocks[sizeClass];
    if (sizeClass == kSMALL && mHasRecent)
    {
        for (auto& recent : mRecent)
        {
            if (!recent.empty())
            {
                stock.free.give(recent);
                recent = {};
            }
        }
        mHasRecent = false;
    }
    stock.mayHaveIdle = true;
    return stock.free;
}

bool Lane::hasOpenWork() const noexcept
{
    return !mStocks[kSMALL].open.empty() || !mStocks[kLARGE].open.empty();
}

void Lane::sealOpenWork(bool mayJoin)
{
    // Covers that wait for the same fence gain nothing from being apart.
    if (mayJoin || lacksDeviceFence())
    {
        auto& last = mSealed.back();
        last.milestone = mark();
        for (auto const sizeClass : kSizeClasses)
        {
            for (auto const range : mStocks[sizeClass].open.ranges())
            {
                last.covers[sizeClass].add(range);
            }
        }
    }
    else
    {
        mSealed.push_back({mark(), {mStocks[kSMALL].open, mStocks[kLARGE].open}});
    }
    mStocks[kSMALL].open.clear();
    mStocks[kLARGE].open.clear();
}

bool Lane::seal()
{
    if (hasOpenWork() && (mSealed.size() < kMostSealed || lacksDeviceFence()))
    {
        sealOpenWork(false);
    }
    return !hasOpenWork();
}

void Lane::poll(DeviceFences& deviceFences)
{
    for (auto& sealed : mSealed)
    {
        static_cast<void>(sealed.milestone.fence(deviceFences));
    }
    while (!mSealed.empty() && mSealed.front().milestone.poll(deviceFences))
    {
        mSealed.erase(mSealed.begin());
        mStocks[kSMALL].mayHaveIdle = mStocks[kLARGE].mayHaveIdle = true;
    }
}

void Lane::listFences(DeviceFences& deviceFences, Fences& fences)
{
    if (auto const guard = lock(); hasOpenWork())
    {
        sealOpenWork(false);
    }
    for (auto& sealed : mSealed)
    {
        if (auto fence = sealed.milestone.fence(deviceFences))
        {
            fences.push_back(std::move(fence));
        }
    }
}

RangeCover Lane::allBusy(SizeClass sizeClass) const
{
    RangeCover all{true};
    auto const add = [&all](RangeCover const& cover)
    { std::ranges::for_each(cover.ranges(), [&all](Range range) { all.add(range); }); };
    add(mStocks[sizeClass].open);
    for (auto const& sealed : mSealed)
    {
        add(sealed.covers[sizeClass]);
    }
    return all;
}

bool Lane::surrender(SizeClass sizeClass, RangeAllocator& idle)
{
    if (!mStocks[sizeClass].mayHaveIdle)
    {
        return false;
    }
    auto& free = stock(sizeClass);
    mStocks[sizeClass].mayHaveIdle = false;
    bool found = false;
    if (mSealed.empty() && mStocks[sizeClass].open.empty())
    {
        found = !free.empty();
        idle.absorb(free);
        return found;
    }

    auto const move = [&](Range range)
    {
        if (range.begin < range.end)
        {
            idle.give(range);
            free.cut(range);
            found = true;
        }
    };
    auto const cover = allBusy(sizeClass);
    auto busy = cover.ranges().begin();
    for (auto rest : free.list())
    {
        while (busy != cover.ranges().end() && busy->end <= rest.begin)
        {
            ++busy;
        }
        for (auto next = busy; next != cover.ranges().end() && next->begin < rest.end; ++next)
        {
            move({rest.begin, next->begin});
            rest.begin = next->end;
        }
        move(rest);
    }
    return found;
}

bool Lane::inherit(Lane& other, std::function<bool(Milestone&)> const& waitFor)
{
    // The ranges are taken first. What the other timeline frees during the wait is then not among them.
    std::array<RangeAllocator, 2> taken;
    Milestone reached;
    {
        auto const guard = other.lock();
        if (other.hasOpenWork())
        {
            other.sealOpenWork(false);
        }
        for (auto const sizeClass : kSizeClasses)
        {
            taken[sizeClass].absorb(other.stock(sizeClass));
        }
    }
    auto const giveTo = [&](Lane& lane)
    {
        auto const guard = lane.lock();
        for (auto const sizeClass : kSizeClasses)
        {
            lane.stock(sizeClass).absorb(taken[sizeClass]);
        }
    };
    try
    {
        if (!waitFor(other.mSealed.empty() ? reached : other.mSealed.back().milestone))
        {
            giveTo(other);
            return false;
        }
    }
    catch (...)
    {
        giveTo(other);
        throw;
    }
    for (auto const& sealed : std::exchange(other.mSealed, {}))
    {
        auto const guard = lock();
        for (auto const sizeClass : kSizeClasses)
        {
            std::ranges::for_each(sealed.covers[sizeClass].ranges(), [&](Range range) { markBusy(sizeClass, range); });
        }
    }
    giveTo(*this);
    return true;
}

std::vector<Range> Lane::validate(SizeClass sizeClass) const
{
    mStocks[sizeClass].free.validate();
    auto ranges = mStocks[sizeClass].free.list();
    if (sizeClass == kSMALL)
    {
        std::ranges::copy_if(mRecent, std::back_inserter(ranges), [](Range range) { return !range.empty(); });
    }
    return ranges;
}

} // namespace tensorhold::detail::pool
