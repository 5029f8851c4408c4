// What a miss tries, in order: idle memory, other streams' finished memory, pages (grow.cpp), and waiting.

#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "memory/pool/poolCore.h"

#include <algorithm>
#include <thread>

namespace tensorhold::detail::pool
{

using Kind = Timeline::Kind;

//! Other threads may go on freeing for ever, so a request that still does not fit after this many waits is refused.
constexpr int kMostWaitsAtTheLimit = 64;

void PoolCore::HostWait::run() const
{
    ProfilerRange const range{"wait for memory"};
    std::ranges::for_each(all, &Fence::synchronize);
    while (!any.empty() && std::ranges::none_of(any, &Fence::hasPassed) && std::chrono::steady_clock::now() < deadline)
    {
        std::this_thread::sleep_for(std::chrono::microseconds{50});
    }
}

Address PoolCore::refill(Lane& lane, std::size_t bytes, HostWait& wait)
{
    auto const size = roundUp(bytes, kBlockAlignment);
    auto& zone = mArenas.at(lane.getArena())[classOf(size)];
    if (auto const address = lane.stock(zone.sizeClass).take(size))
    {
        return address;
    }
    ProfilerRange const range{"pool miss"};
    ++mStats.misses;
    Miss miss{lane, zone, size, deviceFencesFor(lane), mLimit};

    bool const contended = mGrowth.isContended(mStats.allocations);
    auto address = contended ? zone.idle.take(size) : takeIdle(miss);
    if (address == 0 && contended)
    {
        address = growWithinHeadroom(miss);
    }
    if (address != 0)
    {
        return address;
    }

    pollOthers(&lane, miss.deviceFences);
    bool const handedOver = gatherIdle(&lane, &zone);
    auto const isOtherAndBusy = [&](auto const& entry)
    {
        auto const& timeline = entry.second.getTimeline();
        return timeline.getLaneKey() != lane.getTimeline().getLaneKey() && !timeline.is(Kind::kCAPTURE)
            && entry.second.hasBusy(kLARGE);
    };
    mGrowth.noteBacklog(mStats.allocations, std::ranges::any_of(mLanes.all(), isOtherAndBusy));
    address = takeIdle(miss);
    if (address != 0 && handedOver)
    {
        mGrowth.noteHandover(mStats.allocations, mLanes.all().size());
    }
    if (address == 0)
    {
        address = growPatiently(miss, wait);
    }
    if (address == 0 && wait.any.empty())
    {
        address = waitForOthers(miss, wait);
    }
    if (address == 0 && wait.any.empty() && wait.all.empty())
    {
        failOutOfMemory(
            {"DevicePool::allocate", currentTagLabel().tag, bytes}, describeCeiling(miss.ceiling), &lane.getTimeline());
    }
    // What the lane kept would soon count as busy, and be lost to the others.
    if (contended || mGrowth.hasBacklog())
    {
        lane.surrender(zone.sizeClass, zone.idle);
    }
    return address;
}

Address PoolCore::growPatiently(Miss& miss, HostWait& wait)
{
    if (std::ranges::any_of(mOverdue, &Fence::hasPassed))
    {
        mOverdue.clear();
    }
    auto const& timeline = miss.lane.getTimeline();
    auto const reserved = mPages.getReservedBytes();
    auto const comfortable = std::max(reserved, mGrowth.getComfortableBytes(mStats.usedBytes + miss.size));
    if (mPatience.count() == 0 || !mOverdue.empty() || timeline.is(Kind::kCAPTURE) || !canMap()
        || comfortable >= std::min(miss.ceiling, reserved + miss.size + kLargestPage))
    {
        return grow(miss);
    }
    Miss modest{miss.lane, miss.zone, miss.size, miss.deviceFences, comfortable};
    if (auto const address = grow(modest))
    {
        return address;
    }

    auto fences = listPendingFences(miss.deviceFences, &timeline);
    auto const now = std::chrono::steady_clock::now();
    if (!fences.empty() && !wait.deadline)
    {
        ++mStats.hostWaits;
        wait.deadline = now + mPatience;
    }
    if (!fences.empty() && now < wait.deadline)
    {
        // One that has passed by now frees nothing that the poll has seen, so it counts only if all have.
        auto running = fences;
        std::erase_if(running, [](auto const& fence) { return fence->hasPassed(); });
        wait.any = running.empty() ? std::move(fences) : std::move(running);
        return 0;
    }
    mOverdue = std::move(fences);
    return grow(miss);
}

Address PoolCore::takeIdle(Miss& miss)
{
    auto& stock = miss.lane.stock(miss.zone.sizeClass);
    stock.absorb(miss.zone.idle);
    return stock.take(miss.size);
}

DeviceFences PoolCore::deviceFencesFor(Lane const& caller, bool isAtLimit) const
{
    using enum DeviceFences::For;
    if (caller.getTimeline().is(Kind::kCAPTURE))
    {
        return DeviceFences{kNOTHING};
    }
    return DeviceFences{isAtLimit || mPatience.count() != 0 ? kALL_MEMORY : kOWN_MEMORY};
}

void PoolCore::pollOthers(Lane const* caller, DeviceFences& deviceFences)
{
    mHeld.collect(deviceFences,
        [this](Range block, Timeline const* home)
        {
            auto& zone = *mPages.regionOf(block.begin)->zone;
            if (home != nullptr)
            {
                mLanes.findOrAdd(*home, zone.arena).give(block);
            }
            else
            {
                zone.idle.give(block);
            }
        });
    auto const mayReturn = [](Timeline const& timeline)
    {
        return timeline.is(Kind::kHOST) || (timeline.is(Kind::kKNOWN) && !timeline.getState()->isClosed())
            || (timeline.getGraph() && !timeline.getGraph()->isGone());
    };
    for (auto& [key, lane] : mLanes.all())
    {
        if (&lane != caller && (!lane.empty() || !mayReturn(lane.getTimeline())))
        {
            lane.poll(deviceFences);
        }
    }
    // An empty lane stays until its work is done, since the pool's destructor has to wait for that.
    mLanes.eraseIf([&](Lane const& lane)
        { return &lane != caller && lane.empty() && !lane.hasWork() && !mayReturn(lane.getTimeline()); });
}

void PoolCore::pollAll(Lane& caller)
{
    mGrowth.notePoll(mStats.allocations);
    auto deviceFences = deviceFencesFor(caller);
    pollOthers(&caller, deviceFences);
    caller.poll(deviceFences);
}

bool PoolCore::gatherIdle(Lane const* caller, Zone const* zone)
{
    bool found = false;
    for (auto& [key, lane] : mLanes.all())
    {
        if (&lane == caller || lane.empty())
        {
            continue;
        }
        for (auto& home : mArenas.at(lane.getArena()))
        {
            if (zone == nullptr || zone == &home)
            {
                found |= lane.surrender(home.sizeClass, home.idle);
            }
        }
    }
    return found;
}

Address PoolCore::waitForOthers(Miss& miss, HostWait& wait)
{
    // A wait stalls the stream, so none is made for a request that cannot fit anyway.
    if (mStats.usedBytes + miss.size > std::max(miss.ceiling, mPages.getReservedBytes()))
    {
        return 0;
    }
    miss.deviceFences = deviceFencesFor(miss.lane, true);
    auto& deviceFences = miss.deviceFences;
    auto const& timeline = miss.lane.getTimeline();
    // A capture can wait for nothing outside itself, and without mapping a page must be idle to be of use elsewhere.
    // A block that any stream may use must be idle too, since those streams would not share this one's wait.
    if (timeline.is(Kind::kCAPTURE) || !mPages.getSource().canMap() || timeline.spansDevice())
    {
        if (wait.rounds++ < kMostWaitsAtTheLimit)
        {
            wait.all = listPendingFences(deviceFences);
            std::erase_if(wait.all, [](auto const& fence) { return fence->hasPassed(); });
        }
        if (!wait.all.empty())
        {
            ++mStats.streamWaits;
            return 0;
        }
        pollOthers(&miss.lane, deviceFences);
        return grow(miss);
    }

    auto const await = [&](Fences const& fences)
    {
        for (auto const& fence : fences)
        {
            if (!fence->hasPassed())
            {
                timeline.waitFor(*fence);
                ++mStats.streamWaits;
            }
        }
    };
    // Memory of another arena goes to this stream's lane there, from which its whole pages can move.
    auto const laneIn = [&](ArenaId arena) -> Lane&
    {
        auto& lane = mLanes.findOrAdd(timeline, arena);
        lane.noteWork();
        return lane;
    };

    for (auto& [key, other] : mLanes.all())
    {
        if (other.empty() || key.first == timeline.getLaneKey())
        {
            continue;
        }
        auto milestone = other.getLastWork();
        if (auto const fence = milestone.fence(deviceFences); fence || milestone.poll(deviceFences))
        {
            await(fence ? Fences{fence} : Fences{});
            laneIn(other.getArena()).inherit(other);
            if (auto const address = grow(miss))
            {
                return address;
            }
        }
    }

    auto const held = mHeld.listWaiting(deviceFences);
    for (auto const& waiting : held)
    {
        await(waiting.fences);
        auto const& zone = *mPages.regionOf(waiting.block.begin)->zone;
        auto& lane = laneIn(zone.arena);
        mHeld.forget(waiting.block.begin);
        lane.give(waiting.block);
        if (auto const address = miss.lane.stock(miss.zone.sizeClass).take(miss.size))
        {
            return address;
        }
    }
    return held.empty() ? 0 : grow(miss);
}

} // namespace tensorhold::detail::pool
