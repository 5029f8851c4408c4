#include "copy/streaming/turns.h"

namespace tensorhold::streaming
{
namespace
{

constexpr std::size_t kMostGroupsAhead = 32;

//! After a failure to order a stream's work by an event, the host waits for it instead.
void awaitQueuedWork(StreamScope const& scope) noexcept
{
    if (!scope.isCapturing())
    {
        detail::logFailure([&scope] { scope.synchronize(); });
    }
}

} // namespace

void Turns::acquire(std::size_t group, StreamScope const& scope)
{
    // That check is a whole pass old, so the host waits only if it is that far ahead.
    if (mCheck != nullptr && !isStillInSlot(group) && mCheck->hasChanged(group))
    {
        settleWrites();
    }
    if (mKeeper.needsPlace(group))
    {
        bool const hasSlot = mStore.findSlot(group) != nullptr;
        if (!hasSlot && mGraphs.exist())
        {
            fail("WeightStreamer::acquire: an earlier error has left group {} without memory, and it can get none "
                 "while a graph uses the streamer; run one pass before the capture",
                group);
        }
        if (hasSlot && (mGraphs.exist() || scope.isCapturing()))
        {
            fail("WeightStreamer::acquire: group {} shares its memory with one that is held, and cannot move while a "
                 "graph uses the streamer; run one pass before the capture",
                group);
        }
        mKeeper.findPlace(group);
    }
    if (scope.isCapturing())
    {
        acquireInCapture(group, scope);
        return;
    }
    auto& slot = mStore.prepare(group);
    mOrder.note(group);
    slot.lastUse.holdBack(scope.get());
    if (slot.occupant != group)
    {
        slot.occupant.reset();
        try
        {
            load(group, mStore.getRing(), scope);
            slot.lastUse.moveTo(scope.get());
        }
        catch (...)
        {
            awaitQueuedWork(scope);
            detail::logFailure([this] { mStore.getRing().drain(); });
            throw;
        }
        slot.occupant = group;
    }
    beginCheck(group, scope);
    mKeeper.addHolder(group);
}

void Turns::acquireInCapture(std::size_t group, StreamScope const& scope)
{
    auto& capture = findCapture(scope);
    auto& slot = capture.slots[&mStore.prepare(group)];
    slot.lastUse.holdBack(scope.get());
    if (!mStore.isResident(group) && slot.occupant != group)
    {
        slot.occupant.reset();
        load(group, capture.ring, scope);
        if (needsCheck(group))
        {
            mCheck->queueReference(group, scope);
        }
        slot.lastUse.moveTo(scope.get());
        slot.occupant = group;
    }
    mKeeper.addHolder(group);
}

StreamingGraphs::Capture& Turns::findCapture(StreamScope const& scope)
{
    Timeline const timeline{scope.getRef(), scope.getDevice()};
    if (!timeline.getGraph())
    {
        fail("WeightStreamer: the stream's capture has already failed");
    }
    if (auto* const known = mGraphs.find(timeline))
    {
        return *known;
    }
    settleWrites();
    for (std::size_t group = 0; group < mGroupCount; ++group)
    {
        if (auto* const slot = mStore.findSlot(group); slot != nullptr && !mStore.isResident(group))
        {
            if (mKeeper.isHeld(group))
            {
                fail("WeightStreamer: a capture cannot begin while the streamed group {} is held", group);
            }
            mStore.save(group);
            if (slot->occupant == group)
            {
                slot->occupant.reset();
            }
        }
        else if (slot != nullptr && mStore.findPacked(group) != nullptr)
        {
            // An error has left it packed. Unpacking takes the whole ring, of which a replay may be using half later.
            mStore.prepare(group);
        }
    }
    // A graph cannot wait for work from before its capture.
    mStore.settle();
    mIsRingSplit = true;
    return mGraphs.add(timeline);
}

std::span<std::byte> Turns::findRingMemory(bool isCaptured)
{
    if (mIsRingSplit && !mGraphs.exist())
    {
        mStore.getRing().drain();
        mIsRingSplit = false;
    }
    // What is sent ahead for a pass outside the graphs must outlast their replays.
    auto const whole = mStore.getRingMemory();
    auto const half = whole.size() / 2;
    return mIsRingSplit ? whole.subspan(isCaptured ? half : 0, half) : whole;
}

void Turns::load(std::size_t group, PackedRing& ring, StreamScope const& scope)
{
    auto const addresses = mStore.getAddresses(group);
    auto const* const packed = mStore.findPacked(group);
    if (packed == nullptr)
    {
        check(driver().memsetD8Async(addresses.begin, 0, addresses.size(), scope.get()), "cuMemsetD8Async");
        return;
    }
    auto const memory = findRingMemory(scope.isCapturing());
    // A capture may end after any group, and must then have nothing under way.
    auto const groups = scope.isCapturing() ? std::vector{packed} : listUpcoming(group, memory.size());
    mCounts.sentBytes += ring.deliver(groups, memory, scope);
    mCounts.loadedBytes += addresses.size();
    ++mCounts.loads;
}

std::vector<SavedPieces const*> Turns::listUpcoming(std::size_t group, std::size_t ringBytes) const
{
    std::vector groups{mStore.findPacked(group)};
    std::map<Slot const*, std::size_t> occupants{{mStore.findSlot(group), group}};
    // Packing seldom halves a group, so twice the ring's bytes fill it.
    for (std::size_t step = 0, bytes = 0;
         step < mOrder.getPeriod() && bytes < 2 * ringBytes && groups.size() <= kMostGroupsAhead; ++step)
    {
        auto const next = mOrder.guess(step);
        auto const* const slot = mStore.findSlot(next);
        if (slot == nullptr || mStore.isResident(next))
        {
            continue;
        }
        auto const occupant = occupants.try_emplace(slot, slot->occupant.value_or(mGroupCount)).first;
        auto const* const packed = mStore.findPacked(next);
        if (std::exchange(occupant->second, next) != next && packed != nullptr)
        {
            groups.push_back(packed);
            bytes += mStore.getAddresses(next).size();
        }
    }
    return groups;
}

bool Turns::needsCheck(std::size_t group) const noexcept
{
    return mCheck != nullptr && !mStore.isResident(group) && mStore.isSaved(group);
}

bool Turns::isStillInSlot(std::size_t group) const noexcept
{
    auto const* const slot = mStore.findSlot(group);
    return slot != nullptr && !mStore.isResident(group) && slot->occupant == group;
}

void Turns::beginCheck(std::size_t group, StreamScope const& scope)
{
    if (!needsCheck(group) || mKeeper.isHeld(group))
    {
        return;
    }
    try
    {
        mCheck->queueReference(group, scope);
        mStore.findSlot(group)->lastUse.moveTo(scope.get());
    }
    catch (...)
    {
        awaitQueuedWork(scope);
        throw;
    }
}

WeightUse Turns::endCheck(std::size_t group, StreamScope const& scope, WeightUse use)
{
    if (use == WeightUse::kWRITTEN || mCheck == nullptr)
    {
        return use == WeightUse::kREAD ? use : WeightUse::kWRITTEN;
    }
    if (use == WeightUse::kUNKNOWN)
    {
        mUnknownUntilChecked.insert(group);
    }
    // Only the last holder's turn is checked, since another may still be writing, and say so.
    // A group that was acquired in a capture is not in its slot outside that.
    if (!needsCheck(group) || mKeeper.countHolders(group) > 1 || !(scope.isCapturing() || isStillInSlot(group)))
    {
        return WeightUse::kREAD;
    }
    mCheck->queueComparison(group, scope);
    // A replay would read the packed copy without asking for the verdict.
    bool const isUnknown = mUnknownUntilChecked.erase(group) != 0 || mUnknownForGood.contains(group) || mGraphs.exist();
    return isUnknown && !scope.isCapturing() && mCheck->hasChanged(group) ? WeightUse::kWRITTEN : WeightUse::kREAD;
}

void Turns::settleWrites()
{
    std::vector<std::size_t> changed;
    for (std::size_t group = 0; mCheck != nullptr && group < mGroupCount; ++group)
    {
        if (mCheck->hasChanged(group))
        {
            changed.push_back(group);
        }
    }
    std::string lost;
    for (auto const group : changed)
    {
        mCheck->forgetChange(group);
        mUnknownForGood.insert(group);
        if (isStillInSlot(group) && !mGraphs.exist())
        {
            mStore.markWritten(group);
        }
        else
        {
            lost += formatText("{}{}", lost.empty() ? "" : ", ", group);
        }
    }
    if (!lost.empty())
    {
        fail("WeightStreamer: a kernel has written streamed weights without saying so, in the groups {}. They have "
             "their earlier contents again, and no work has read those since. Later writes to these groups are kept.",
            lost);
    }
}

bool Turns::release(std::size_t group, StreamScope const& scope, WeightUse use)
{
    mKeeper.checkHeld(group);
    auto found = use;
    try
    {
        // It still counts as held, so that a capture which did not bring it in is refused.
        auto* const slot = mStore.findSlot(group);
        auto& lastUse = scope.isCapturing() ? findCapture(scope).slots[slot].lastUse : slot->lastUse;
        // One point then stands for the releases on all streams.
        lastUse.holdBack(scope.get());
        found = endCheck(group, scope, use);
        lastUse.moveTo(scope.get());
    }
    catch (...)
    {
        awaitQueuedWork(scope);
        endTurn(group, findUseAfterFailure(use));
        throw;
    }
    endTurn(group, found);
    return found == WeightUse::kWRITTEN;
}

void Turns::releaseAfterDevice(std::size_t group, int device, WeightUse use)
{
    mKeeper.checkHeld(group);
    detail::logFailure([device] { Fence::awaitDevice(device); });
    endTurn(group, findUseAfterFailure(use));
}

WeightUse Turns::findUseAfterFailure(WeightUse use)
{
    // The turn has not been checked, and packing a group again does no harm.
    bool const mayBeWritten = mCheck == nullptr ? use == WeightUse::kUNKNOWN : !mGraphs.exist();
    return use == WeightUse::kWRITTEN || mayBeWritten ? WeightUse::kWRITTEN : WeightUse::kREAD;
}

void Turns::endTurn(std::size_t group, WeightUse use)
{
    mKeeper.removeHolder(group);
    if (mStore.isResident(group))
    {
        return;
    }
    if (mCheck != nullptr && use == WeightUse::kWRITTEN)
    {
        mCheck->forgetChange(group);
    }
    auto& occupant = mStore.findSlot(group)->occupant;
    // A group that was acquired in a capture is not the occupant, even if that graph is gone by now.
    if (!mGraphs.exist() && occupant == group)
    {
        if (use == WeightUse::kWRITTEN)
        {
            mStore.markWritten(group);
        }
        return;
    }
    if (!mKeeper.isHeld(group) || use == WeightUse::kWRITTEN)
    {
        occupant.reset();
    }
    if (use == WeightUse::kWRITTEN)
    {
        fail("WeightStreamer::release: a streamed weight cannot be written while a graph reads its packed copy, so "
             "group {} keeps its old contents; destroy the graph first",
            group);
    }
}

void Turns::report(StreamerStats& stats) const noexcept
{
    stats.loads = mCounts.loads;
    stats.loadedBytes = mCounts.loadedBytes;
    stats.sentBytes = mCounts.sentBytes;
}

} // namespace tensorhold::streaming
