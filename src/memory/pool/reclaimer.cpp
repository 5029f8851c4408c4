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

// So many abandoned streams are worth a fence on the whole device.
constexpr std::ptrdiff_t kAbandonedInAnyPool = 8;
constexpr std::ptrdiff_t kAbandonedInALargePool = 3;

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
    if (device)
    {
        Fence::awaitDevice(*std::exchange(device, std::nullopt));
    }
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
    if (auto const guard = lane.lock(); auto const address = lane.stock(zone.sizeClass).take(size))
    {
        return address;
    }
    if (wait.deviceAwaitedAt)
    {
        for (auto* const each : mParts.freeSpace.getLanes().listStocked())
        {
            each->noteDeviceAwaited(*wait.deviceAwaitedAt);
        }
    }
    ProfilerRange const range{"pool miss"};
    ++mMisses;
    Miss miss{lane, zone, size, fencesForMiss(lane), mParts.supply.getLimit(), mParts.accounts.getTotals(), {size}};

    bool const isContended = mParts.growth.isContended();
    auto address = isContended ? idle.take(size) : mGrower.takeIdle(miss);
    if (address == 0 && isContended)
    {
        address = mGrower.growWithinHeadroom(miss);
    }
    if (address != 0)
    {
        return address;
    }

    auto const searchUpToCeiling = [&]
    {
        auto const found = search(miss, wait);
        return found != 0 || wait.isNeeded() ? found : takeAtCeiling(miss, wait);
    };
    address = search(miss, wait);
    if (address == 0 && !wait.isNeeded())
    {
        miss.effort = {};
        address = searchUpToCeiling();
    }
    if (address == 0 && !wait.isNeeded())
    {
        // Hits may have kept the free memory one step ahead of the search.
        LaneTable::Pause const pause{mParts.freeSpace.getLanes()};
        address = searchUpToCeiling();
    }
    if (address == 0 && !wait.isNeeded())
    {
        failAtCeiling(mParts, request, miss.ceiling);
    }
    // What the lane kept would soon count as busy, and be lost to the others.
    if (isContended || mParts.growth.hasBacklog())
    {
        auto const guard = lane.lock();
        lane.surrender(zone.sizeClass, idle);
    }
    return address;
}

Address Reclaimer::search(Miss& miss, HostWait& wait)
{
    auto const address = takeFinished(miss);
    return address != 0 ? address : growPatiently(miss, wait);
}

Address Reclaimer::takeAtCeiling(Miss& miss, HostWait& wait)
{
    if (!couldFit(miss.size, miss.ceiling))
    {
        return 0;
    }
    using enum DeviceFences::For;
    miss.deviceFences = DeviceFences{isCapture(miss.lane) ? kNOTHING : kALL_MEMORY};
    Address address = 0;
    if (canWaitOnStream(miss.lane))
    {
        address = takeBehindOthers(miss);
    }
    else if (!waitOnHost(&miss.lane, miss.deviceFences, wait))
    {
        address = mGrower.grow(miss);
    }
    if (address == 0 && !wait.isNeeded())
    {
        waitWithoutFence(wait);
    }
    return address;
}

void Reclaimer::waitWithoutFence(HostWait& wait)
{
    auto const lanes = mParts.freeSpace.getLanes().listStocked();
    if (!wait.deviceAwaitedAt && std::ranges::any_of(lanes, &Lane::isSilent))
    {
        ++mStreamWaits;
        wait.device = mParts.device;
        wait.deviceAwaitedAt = drawFenceNumber();
    }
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
    mTrimmer.poll(nullptr, none, {request.bytes});
    mParts.freeSpace.gatherIdle(nullptr, nullptr, {request.bytes});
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
        // Hits could keep the free memory one step ahead of the search.
        LaneTable::Pause const pause{mParts.freeSpace.getLanes()};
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

bool Reclaimer::couldFit(std::size_t size, std::size_t ceiling) const
{
    return mParts.accounts.getTotals()[kUSED_BYTES] + size <= std::max(ceiling, mParts.supply.getReservedBytes());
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

void Reclaimer::pollBetweenMisses(Lane& caller)
{
    mParts.growth.notePoll(mParts.accounts.getTotals().countAllocations());
    auto deviceFences = fencesForMiss(caller);
    {
        auto const guard = caller.lock();
        caller.seal();
    }
    mTrimmer.poll(&caller, deviceFences, {kBlockAlignment});
    caller.poll(deviceFences);
}

Address Reclaimer::takeFinished(Miss& miss)
{
    fenceAbandonedStreams(miss);
    mTrimmer.poll(&miss.lane, miss.deviceFences, miss.effort);
    bool const isFromOthers = mParts.freeSpace.gatherIdle(&miss.lane, &miss.zone, miss.effort);
    auto& lanes = mParts.freeSpace.getLanes();
    auto const isOtherAndBusy = [&](Lane const* lane)
    {
        auto const guard = lane->lock();
        return lane->getTimeline().getLaneKey() != miss.lane.getTimeline().getLaneKey() && !isCapture(*lane)
            && lane->hasBusy(kLARGE);
    };
    auto const now = miss.totals.countAllocations();
    mParts.growth.noteBacklog(
        now, std::ranges::any_of(lanes.listStocked(miss.effort.getMostTimelines()), isOtherAndBusy));
    auto const address = mGrower.takeIdle(miss);
    if (address != 0 && isFromOthers)
    {
        mParts.growth.noteHandover(now, miss.size, lanes.countGroups());
    }
    return address;
}

void Reclaimer::fenceAbandonedStreams(Miss& miss)
{
    auto const lanes = mParts.freeSpace.getLanes().listStocked(miss.effort.getMostTimelines());
    auto const abandoned = std::ranges::count_if(lanes, &Lane::seemsAbandoned);
    bool const hasGrownFar = mParts.supply.getReservedBytes() + miss.size
        > GrowthPolicy::getPatientCeiling(miss.totals.getPeakUsedBytes(miss.size));
    if (abandoned >= (hasGrownFar ? kAbandonedInALargePool : kAbandonedInAnyPool) && !isCapture(miss.lane)
        && !miss.lane.getTimeline().spansDevice())
    {
        miss.deviceFences = DeviceFences{};
        miss.effort = {};
    }
}

Address Reclaimer::growPatiently(Miss& miss, HostWait& wait)
{
    if (std::ranges::any_of(mOverdue, &Fence::hasPassed))
    {
        mOverdue.clear();
    }
    auto const reserved = mParts.supply.getReservedBytes();
    auto const patientCeiling
        = std::max(reserved, GrowthPolicy::getPatientCeiling(miss.totals.getPeakUsedBytes(miss.size)));
    if (mPatience.count() == 0 || !mOverdue.empty() || isCapture(miss.lane) || !mParts.canMap()
        || patientCeiling >= std::min(miss.ceiling, reserved + miss.size + kLargestPage))
    {
        return mGrower.grow(miss);
    }
    Miss modest{miss.lane, miss.zone, miss.size, miss.deviceFences, patientCeiling, miss.totals};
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
    auto const awaitMilestone = [&](Milestone& milestone)
    {
        auto const fence = milestone.fence(miss.deviceFences);
        await(fence ? Fences{fence} : Fences{});
        return fence || milestone.poll(miss.deviceFences);
    };

    // Memory of another arena goes to this stream's lane there, from which its whole pages can move.
    for (auto* const other : lanes.listStocked())
    {
        if (auto const guard = other->lock();
            other->empty() || other->getTimeline().getLaneKey() == timeline.getLaneKey())
        {
            continue;
        }
        if (lanes.findOrAdd(timeline, other->getArena()).inherit(*other, awaitMilestone))
        {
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
        auto& lane = lanes.findOrAdd(timeline, mParts.pages.zoneOf(waiting.block.begin).arena);
        mParts.held.takeBack(waiting.block);
        auto const guard = lane.lock(); // It guards the miss's lane too.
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
