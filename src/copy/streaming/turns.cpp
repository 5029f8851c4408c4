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

void Turns::release(std::size_t group, StreamScope const& scope, WeightUse use)
{
    mKeeper.checkHeld(group);
    try
    {
        // It still counts as held, so that a capture which did not bring it in is refused.
        auto* const slot = mStore.findSlot(group);
        auto& lastUse = scope.isCapturing() ? findCapture(scope).slots[slot].lastUse : slot->lastUse;
        // One point then stands for the releases on all streams.
        lastUse.holdBack(scope.get());
        lastUse.moveTo(scope.get());
    }
    catch (...)
    {
        awaitQueuedWork(scope);
        endTurn(group, use);
        throw;
    }
    endTurn(group, use);
}

void Turns::releaseAfterDevice(std::size_t group, int device, WeightUse use)
{
    mKeeper.checkHeld(group);
    detail::logFailure([device] { Fence::awaitDevice(device); });
    endTurn(group, use);
}

void Turns::endTurn(std::size_t group, WeightUse use)
{
    mKeeper.removeHolder(group);
    if (mStore.isResident(group))
    {
        return;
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
