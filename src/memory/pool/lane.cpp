#include "memory/pool/lane.h"

#include <algorithm>

namespace tensorhold::detail::pool
{

Lane::Lane(Timeline timeline, ArenaId arena)
    : mState{timeline.is(Timeline::Kind::kKNOWN) && !timeline.spansDevice() ? timeline.getState() : nullptr}
    , mTimeline{std::move(timeline)}
    , mArena{arena}
{
    // A graph keeps what it covers for its whole life, so it covers no more than it used.
    for (auto& stock : mStocks)
    {
        stock.open = RangeCover{mTimeline.is(Timeline::Kind::kCAPTURE)};
    }
}

void Lane::noteWork()
{
    if (mTimeline.is(Timeline::Kind::kFOREIGN))
    {
        mLatest = mTimeline.mark();
    }
    else if (mState != nullptr)
    {
        mEpoch = mState->getEpoch();
    }
}

Milestone Lane::mark() const
{
    if (mState != nullptr)
    {
        return Milestone::ofStream(mState->shared_from_this(), mEpoch);
    }
    return mTimeline.is(Timeline::Kind::kFOREIGN) && !mTimeline.spansDevice() ? mLatest : mTimeline.mark();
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

void Lane::seal(Milestone milestone)
{
    mSealed.push_back({std::move(milestone), {mStocks[kSMALL].open, mStocks[kLARGE].open}});
    mStocks[kSMALL].open.clear();
    mStocks[kLARGE].open.clear();
}

void Lane::poll(DeviceFences& deviceFences)
{
    for (auto& sealed : mSealed)
    {
        if (sealed.milestone.waitsForWholeDevice())
        {
            static_cast<void>(sealed.milestone.fence(deviceFences));
        }
    }
    while (!mSealed.empty() && mSealed.front().milestone.poll(deviceFences))
    {
        mSealed.erase(mSealed.begin());
        mStocks[kSMALL].mayHaveIdle = mStocks[kLARGE].mayHaveIdle = true;
    }
    if (!hasOpenWork() || mSealed.size() >= kMostSealed)
    {
        return;
    }
    auto milestone = mark();
    if (!milestone.fence(deviceFences) && milestone.waitsForWholeDevice())
    {
        // A capture forbids the fence, and sealing without one would gain nothing.
        return;
    }
    if (mSealed.empty() && milestone.poll(deviceFences))
    {
        clearBusy();
    }
    else
    {
        seal(std::move(milestone));
    }
}

void Lane::listFences(DeviceFences& deviceFences, Fences& fences)
{
    if (hasOpenWork())
    {
        seal(mark());
    }
    for (auto& sealed : mSealed)
    {
        if (auto fence = sealed.milestone.fence(deviceFences))
        {
            fences.push_back(std::move(fence));
        }
    }
}

void Lane::clearBusy() noexcept
{
    mSealed.clear();
    for (auto& stock : mStocks)
    {
        stock.open.clear();
        stock.mayHaveIdle = true;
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

void Lane::inherit(Lane& other)
{
    for (auto const sizeClass : kSizeClasses)
    {
        auto const cover = other.allBusy(sizeClass);
        for (auto const range : cover.ranges())
        {
            markBusy(sizeClass, range);
        }
        stock(sizeClass).absorb(other.stock(sizeClass));
    }
    other.clearBusy();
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
