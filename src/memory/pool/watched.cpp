// A pool's calls under the recorder and in the checking mode.

#include "memory/diagnosis/checker.h"
#include "memory/pool/poolCore.h"
#include "tensorhold/core/error.h"

namespace tensorhold::detail::pool
{

using recording::Action;

void PoolCore::record(Action action, Block block, void const* stream)
{
    if (mIsRecorded && (action != Action::kFAILURE || block.bytes != mRecordedFailure))
    {
        mRecordedFailure = action == Action::kFREE ? mRecordedFailure : action == Action::kFAILURE ? block.bytes : 0;
        auto const reserved = mPages.getReservedBytes();
        auto const change = static_cast<std::ptrdiff_t>(reserved - std::exchange(mRecordedReservedBytes, reserved));
        recording::write({action, block.begin, block.bytes, stream, block.tag, change});
    }
}

void PoolCore::recordReservedBytes()
{
    if (mRecordedReservedBytes != mPages.getReservedBytes())
    {
        record(Action::kFREE, {});
    }
}

void PoolCore::followRecorder()
{
    auto const guard = lock("startTrace");
    bool const isOn = recording::isOn() && !mIsOffTheRecord;
    if (std::exchange(mIsRecorded, isOn) == isOn)
    {
        return;
    }
    mLanes.setWatched(mIsRecorded || mIsChecked);
    mRecordedReservedBytes = mRecordedFailure = 0;
    for (auto const block : isOn ? listBlocks() : std::vector<Block>{})
    {
        mPages.regionOf(block.begin)->zone->isDormant ? void() : record(Action::kALLOCATE, block);
    }
    recordReservedBytes();
}

void PoolCore::keepOffTheRecord()
{
    {
        auto const guard = lock("startTrace");
        mIsOffTheRecord = true;
    }
    followRecorder();
}

void PoolCore::stopWatching()
{
    if (mIsChecked)
    {
        checking::forget(this);
    }
    auto const guard = lock("stopWatching");
    if (mIsRecorded)
    {
        for (auto const block : listBlocks())
        {
            mPages.regionOf(block.begin)->zone->isDormant ? void() : record(Action::kFREE, block);
        }
        recording::write(
            {.action = Action::kFREE, .reservedChange = -static_cast<std::ptrdiff_t>(mRecordedReservedBytes)});
    }
    mIsRecorded = false;
    mIsOffTheRecord = true;
}

bool PoolCore::drainQuarantine()
{
    return mIsChecked && checking::drain(this);
}

Address PoolCore::allocateGuarded(Timeline const& timeline, std::size_t bytes, ArenaId arena)
{
    // A capture would get a node for the guard, and pieces have to follow each other.
    bool const isGuarded
        = !timeline.is(Timeline::Kind::kCAPTURE) && gLabel.purpose != Purpose::kPIECE && bytes <= kLargestBlock;
    auto const total = bytes + (isGuarded ? checking::kGuardBytes : 0);
    Address address{};
    try
    {
        address = allocateOn(timeline, total, arena);
    }
    catch (OutOfMemory const&)
    {
        if (!drainQuarantine())
        {
            throw;
        }
        address = allocateOn(timeline, total, arena);
    }
    if (isGuarded)
    {
        logFailure(
            [&] {
                checking::guard(
                    {toPointer(address), bytes, mDevice, currentTagLabel().tag, this}, timeline.getStream());
            });
    }
    return address;
}

void PoolCore::freeGuarded(Address address, Timeline const* timeline, int device)
{
    auto const block = owns(address) ? checking::takeGuarded(toPointer(address)) : std::nullopt;
    if (!block || (mDevice >= 0 && (isDriverClosed() || tagOf(block->tag).isAsleep)))
    {
        freeUnchecked(address, timeline, device);
        return;
    }
    // A hold is the quarantine.
    std::shared_ptr<void> hold{
        toPointer(addHold(address, HoldOn::kADDRESS)), [this, address](void*) { dropHold(address, HoldOn::kADDRESS); }};
    freeUnchecked(address, timeline, device);
    auto guard = lock("free");
    DeviceFences deviceFences;
    auto const fences = mHeld.countHolds(address) == 1 ? mHeld.findFences(address, deviceFences) : std::nullopt;
    guard.unlock();
    if (fences)
    {
        std::ranges::for_each(*fences, &Fence::synchronize);
        checking::quarantine(*block, [hold = std::move(hold)]() mutable { hold.reset(); });
    }
}

} // namespace tensorhold::detail::pool
