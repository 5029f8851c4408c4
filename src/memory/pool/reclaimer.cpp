#include "memory/pool/reclaimer.h"

#include "core/profilerRange.h"
#include "core/sizeMath.h"

#include <algorithm>
#include <thread>

namespace tensorhold::detail::pool
{
namespace
{

//! Other threads may go on freeing for ever, so a request that still does not fit after this many waits is refused.
constexpr int kMostWaitsAtTheLimit = 64;

//! A commit stops looking for finished frees after this many unfinished ones, so that a backlog does not slow it.
constexpr std::size_t kMostMissesBeforeCommit = 8;

bool isCapture(Lane const& lane) noexcept
{
    return lane.getTimeline().is(Timeline::Kind::kCAPTURE);
}

} // namespace

void HostWait::run()
{
    if (!isNeeded())
    {
        return;
    }
    ProfilerRange const range{"wait for memory"};
    std::ranges::for_each(all, &Fence::synchronize);
    while (!any.empty() && std::ranges::none_of(any, &Fence::hasPassed) && std::chrono::steady_clock::now() < deadline)
    {
        std::this_thread::sleep_for(std::chrono::microseconds{50});
    }
    all.clear();
    any.clear();
}

Address Reclaimer::refill(Lane& lane, Request const& request, HostWait& wait)
{
    auto const size = roundUp(request.bytes, kBlockAlignment);
    auto& zone = mParts.freeSpace.arenaOf(lane.getArena()).zones[classOf(size)];
    auto& idle = mParts.freeSpace.idleOf(zone);
    if (auto const address = lane.stock(zone.sizeClass).take(size))
    {
        return address;
    }
    ProfilerRange const range{"pool miss"};
    ++mMisses;
    Miss miss{lane, zone, size, fencesForMiss(lane), mParts.supply.getLimit()};

    bool const isContended = mParts.growth.isContended(mParts.accounts.countAllocations());
    auto address = isContended ? idle.take(size) : mGrower.takeIdle(miss);
    if (address == 0 && isContended)
    {
        address = mGrower.growWithinHeadroom(miss);
    }
    if (address != 0)
    {
        return address;
    }

    address = takeFinished(miss);
    if (address == 0)
    {
        address = growPatiently(miss, wait);
    }
    if (address == 0 && !wait.isNeeded() && couldFit(size, miss.ceiling))
    {
        miss.deviceFences
            = DeviceFences{isCapture(lane) ? DeviceFences::For::kNOTHING : DeviceFences::For::kALL_MEMORY};
        if (canWaitOnStream(lane))
        {
            address = takeBehindOthers(miss);
        }
        else if (!waitOnHost(&lane, miss.deviceFences, wait))
        {
            address = mGrower.grow(miss);
        }
    }
    if (address == 0 && !wait.isNeeded())
    {
        failAtCeiling(mParts, request, miss.ceiling);
    }
    // What the lane kept would soon count as busy, and be lost to the others.
    if (isContended || mParts.growth.hasBacklog())
    {
        lane.surrender(zone.sizeClass, idle);
    }
    return address;
}

bool Reclaimer::supplyPages(Request const& request, std::function<void()> const& place, HostWait& wait)
{
    auto const succeeds = [&]
    {
        try
        {
            mParts.supply.releaseReturned();
            place();
            return true;
        }
        catch (OutOfMemory const&)
        {
            return false;
        }
    };
    // Idle pages of the wrong sizes are exchanged with the driver: as few as should do, and then all.
    auto const succeedsAfterRelease = [&](std::size_t keepBytes)
    {
        mTrimmer.collectIdle();
        mTrimmer.releaseIdlePages(keepBytes);
        return succeeds();
    };
    if (auto const highest = mParts.supply.getHighestCeiling(); !couldFit(request.bytes, highest))
    {
        failAtCeiling(mParts, request, highest);
    }
    // A fence for the whole device could ruin a capture that the library has not heard of, so that waits for the limit.
    DeviceFences none{DeviceFences::For::kNOTHING};
    mTrimmer.poll(nullptr, none, kMostMissesBeforeCommit);
    mParts.freeSpace.gatherIdle(nullptr, nullptr);
    if (succeeds())
    {
        return true;
    }
    if (auto const ceiling = mParts.supply.findCeiling(); couldFit(request.bytes, ceiling))
    {
        if (succeedsAfterRelease(subtractOrZero(ceiling, request.bytes)))
        {
            return true;
        }
        DeviceFences deviceFences;
        mParts.pages.pollAliases(deviceFences);
        if (waitOnHost(nullptr, deviceFences, wait))
        {
            return false;
        }
        if (succeedsAfterRelease(0))
        {
            return true;
        }
    }
    failAtCeiling(mParts, request, mParts.supply.findCeiling());
}

bool Reclaimer::couldFit(std::size_t size, std::size_t ceiling) const noexcept
{
    return mParts.accounts.getUsedBytes() + size <= std::max(ceiling, mParts.supply.getReservedBytes());
}

DeviceFences Reclaimer::fencesForMiss(Lane const& caller) const
{
    using enum DeviceFences::For;
    if (isCapture(caller))
    {
        return DeviceFences{kNOTHING};
    }
    return DeviceFences{mPatience.count() != 0 ? kALL_MEMORY : kOWN_MEMORY};
}

void Reclaimer::pollAll(Lane& caller)
{
    mParts.growth.notePoll(mParts.accounts.countAllocations());
    auto deviceFences = fencesForMiss(caller);
    mTrimmer.poll(&caller, deviceFences);
    caller.poll(deviceFences);
}

Address Reclaimer::takeFinished(Miss& miss)
{
    mTrimmer.poll(&miss.lane, miss.deviceFences);
    bool const isFromOthers = mParts.freeSpace.gatherIdle(&miss.lane, &miss.zone);
    auto const& lanes = mParts.freeSpace.getLanes().all();
    auto const isOtherAndBusy = [&](auto const& entry)
    {
        return entry.first.first != miss.lane.getTimeline().getLaneKey() && !isCapture(entry.second)
            && entry.second.hasBusy(kLARGE);
    };
    auto const now = mParts.accounts.countAllocations();
    mParts.growth.noteBacklog(now, std::ranges::any_of(lanes, isOtherAndBusy));
    auto const address = mGrower.takeIdle(miss);
    if (address != 0 && isFromOthers)
    {
        mParts.growth.noteHandover(now, lanes.size());
    }
    return address;
}

Address Reclaimer::growPatiently(Miss& miss, HostWait& wait)
{
    if (std::ranges::any_of(mOverdue, &Fence::hasPassed))
    {
        mOverdue.clear();
    }
    auto const reserved = mParts.supply.getReservedBytes();
    auto const patientCeiling
        = std::max(reserved, GrowthPolicy::getPatientCeiling(mParts.accounts.getPeakUsedBytes(miss.size)));
    if (mPatience.count() == 0 || !mOverdue.empty() || isCapture(miss.lane) || !mParts.canMap()
        || patientCeiling >= std::min(miss.ceiling, reserved + miss.size + kLargestPage))
    {
        return mGrower.grow(miss);
    }
    Miss modest{miss.lane, miss.zone, miss.size, miss.deviceFences, patientCeiling};
    if (auto const address = mGrower.grow(modest))
    {
        return address;
    }

    auto fences = mTrimmer.listPendingFences(miss.deviceFences, &miss.lane.getTimeline());
    auto const now = std::chrono::steady_clock::now();
    if (!fences.empty() && !wait.deadline)
    {
        ++mHostWaits;
        wait.deadline = now + mPatience;
    }
    if (!fences.empty() && now < wait.deadline)
    {
        // A fence that has passed already would end the wait at once, though it may have freed too little. So we wait
        // for the others, and retry at once only if all have passed.
        auto running = fences;
        std::erase_if(running, [](auto const& fence) { return fence->hasPassed(); });
        wait.any = running.empty() ? std::move(fences) : std::move(running);
        return 0;
    }
    mOverdue = std::move(fences);
    return mGrower.grow(miss);
}

bool Reclaimer::waitOnHost(Lane const* caller, DeviceFences& deviceFences, HostWait& wait)
{
    if (wait.rounds++ < kMostWaitsAtTheLimit)
    {
        wait.all = mTrimmer.listPendingFences(deviceFences);
        std::erase_if(wait.all, [](auto const& fence) { return fence->hasPassed(); });
    }
    if (!wait.all.empty())
    {
        ++mStreamWaits;
        return true;
    }
    mTrimmer.poll(caller, deviceFences);
    return false;
}

bool Reclaimer::canWaitOnStream(Lane const& lane) const noexcept
{
    // A capture can wait for nothing outside itself, and without mapping a page must be idle to be of use elsewhere.
    // A block that any stream may use must be idle too, since those streams would not share this one's wait.
    return !isCapture(lane) && mParts.canMap() && !lane.getTimeline().spansDevice();
}

Address Reclaimer::takeBehindOthers(Miss& miss)
{
    auto const& timeline = miss.lane.getTimeline();
    auto& lanes = mParts.freeSpace.getLanes();
    auto const await = [&](Fences const& fences)
    {
        for (auto const& fence : fences)
        {
            if (!fence->hasPassed())
            {
                timeline.waitFor(*fence);
                ++mStreamWaits;
            }
        }
    };
    // Memory of another arena goes to this stream's lane there, from which its whole pages can move.
    auto const laneIn = [&](ArenaId arena) -> Lane&
    {
        auto& lane = lanes.findOrAdd(timeline, arena);
        lane.noteWork();
        return lane;
    };

    for (auto& [key, other] : lanes.all())
    {
        if (other.empty() || key.first == timeline.getLaneKey())
        {
            continue;
        }
        auto milestone = other.getLastWork();
        if (auto const fence = milestone.fence(miss.deviceFences); fence || milestone.poll(miss.deviceFences))
        {
            await(fence ? Fences{fence} : Fences{});
            laneIn(other.getArena()).inherit(other);
            if (auto const address = mGrower.grow(miss))
            {
                return address;
            }
        }
    }

    auto const held = mParts.held.listWaitingBlocks(miss.deviceFences);
    for (auto const& waiting : held)
    {
        await(waiting.fences);
        auto& lane = laneIn(mParts.pages.zoneOf(waiting.block.begin).arena);
        mParts.held.takeBack(waiting.block);
        lane.give(waiting.block);
        if (auto const address = miss.lane.stock(miss.zone.sizeClass).take(miss.size))
        {
            return address;
        }
    }
    return held.empty() ? 0 : mGrower.grow(miss);
}

void Reclaimer::report(PoolStats& stats) const noexcept
{
    stats.misses = mMisses;
    stats.streamWaits = mStreamWaits;
    stats.hostWaits = mHostWaits;
}

} // namespace tensorhold::detail::pool
