// Statistics and the snapshot.

#include "device/context.h"
#include "interop/framework/gpuState.h"

#include <algorithm>

namespace tensorhold::detail::framework
{
namespace
{

using Part = Segment::Part;
using PartState = Segment::State;

void set(Gauges& gauges, pool::ByClass const& values) noexcept
{
    gauges[0].set(values[pool::kSMALL] + values[pool::kLARGE]);
    gauges[1].set(values[pool::kSMALL]);
    gauges[2].set(values[pool::kLARGE]);
}

//! Active memory is the allocated memory and what is `pending` now, whose history is not kept.
void setActive(Gauges& active, Gauges const& allocated, pool::ByClass const& pending) noexcept
{
    std::array const extras{
        pending[pool::kSMALL] + pending[pool::kLARGE], pending[pool::kSMALL], pending[pool::kLARGE]};
    for (std::size_t kind = 0; kind < active.size(); ++kind)
    {
        auto const extra = static_cast<std::int64_t>(extras[kind]);
        auto const& base = allocated[kind];
        active[kind] = {base.current + extra, std::max({active[kind].peak, base.peak, base.current + extra}),
            base.added, std::max<std::int64_t>(base.removed - extra, 0)};
    }
}

void forEachGauge(GpuStats& stats, void (Gauge::*action)() noexcept)
{
    for (auto* const gauges : {&stats.blocks, &stats.allocatedBytes, &stats.requestedBytes, &stats.activeBlocks,
             &stats.activeBytes, &stats.pages, &stats.reservedBytes})
    {
        for (auto& gauge : *gauges)
        {
            (gauge.*action)();
        }
    }
}

Part partOf(Block const& block)
{
    return {PartState::kLIVE, block.size, block.requested, block.context};
}

} // namespace

void GpuAllocator::State::sample(Device& device)
{
    auto census = pool::takeCensus(device.pool);
    for (auto const& [id, pool] : device.privatePools)
    {
        for (auto const& pending : pool.getPending())
        {
            ++census.heldBlocks[pool::classOf(pending.block.size())];
            census.heldBytes[pool::classOf(pending.block.size())] += pending.block.size();
        }
        for (auto const& [address, piece] : pool.getPieces())
        {
            if (pool.source)
            {
                ++census.pages[piece.heap->sizeClass];
            }
            else
            {
                // To the device's pool every piece is a large block.
                census.reservedBytes[pool::kLARGE] -= piece.addresses.size();
            }
            census.reservedBytes[piece.heap->sizeClass] += piece.addresses.size();
        }
    }
    auto& stats = device.stats;
    set(stats.pages, census.pages);
    set(stats.reservedBytes, census.reservedBytes);
    // The pool can also be trimmed without this allocator's knowledge.
    stats.reservedBytes[0].peak
        = std::max(stats.reservedBytes[0].peak, static_cast<std::int64_t>(device.pool.getStats().peakReservedBytes));
    setActive(stats.activeBlocks, stats.blocks, census.heldBlocks);
    setActive(stats.activeBytes, stats.allocatedBytes, census.heldBytes);
}

GpuStats GpuAllocator::getStats(int device)
{
    auto const guard = mState->lock("memory_stats");
    // Making a pool would create a context on its GPU.
    if (!mState->devices.contains(device) && !pool::hasProcessPool(device))
    {
        return {};
    }
    auto& state = mState->deviceAt(device);
    State::sample(state);
    return state.stats;
}

std::pair<std::size_t, std::size_t> GpuAllocator::getTotals(int device)
{
    auto const guard = mState->lock("memory_stats");
    auto const& state = mState->deviceAt(device);
    return {state.stats.allocatedBytes[0].current, state.pool.getStats().reservedBytes + state.sourceBytes};
}

void GpuAllocator::resetPeaks(int device)
{
    auto const guard = mState->lock("reset_peak_memory_stats");
    if (auto const found = mState->devices.find(device); found != mState->devices.end())
    {
        found->second.pool.resetPeaks();
        State::sample(found->second);
        forEachGauge(found->second.stats, &Gauge::resetPeak);
    }
}

void GpuAllocator::resetTotals(int device)
{
    auto const guard = mState->lock("reset_accumulated_memory_stats");
    if (auto const found = mState->devices.find(device); found != mState->devices.end())
    {
        auto& stats = found->second.stats;
        State::sample(found->second);
        forEachGauge(stats, &Gauge::resetTotals);
        stats.retries = stats.failures = 0;
    }
}

void GpuAllocator::State::listPrivate(
    Device const& device, PrivatePool const& pool, std::vector<Segment>& segments) const
{
    auto const first = segments.size();
    PrivatePool::Heap const* previous = nullptr;
    std::vector<PrivatePool::Heap const*> heaps;
    for (auto const& [address, piece] : pool.getPieces())
    {
        auto const& heap = *piece.heap;
        if (std::exchange(previous, &heap) != &heap || segments.back().address + segments.back().size != address)
        {
            segments.push_back({address, 0, device.index, heap.stream.handle, pool.id, heap.sizeClass == pool::kLARGE,
                !heap.isIsolated, piece.serial});
            heaps.push_back(&heap);
        }
        segments.back().size += piece.addresses.size();
    }

    std::map<Address, std::size_t> pending;
    for (auto const& each : pool.getPending())
    {
        pending[each.block.begin] = each.block.size();
    }
    for (std::size_t index = 0; index < heaps.size(); ++index)
    {
        auto& segment = segments[first + index];
        for (auto at = segment.address; at < segment.address + segment.size; at += segment.parts.back().size)
        {
            auto const free = heaps[index]->free.find(at);
            segment.parts.push_back(!free.empty() ? Part{PartState::kFREE, free.size()}
                    : pending.contains(at)        ? Part{PartState::kPENDING, pending[at]}
                                                  : partOf(records.at(toPointer(at)).block));
        }
    }
}

void GpuAllocator::State::listOrdinary(Device const& device, std::vector<Segment>& segments) const
{
    auto const isPiece = [&device](Address address)
    {
        return std::ranges::any_of(
            device.privatePools, [address](auto const& entry) { return entry.second.getPieces().contains(address); });
    };
    auto const first = segments.size();
    bool hasStream = false;
    for (auto const& extent : pool::listExtents(device.pool))
    {
        auto const range = extent.addresses;
        bool const isLive = extent.liveBytes != 0;
        auto const record = isLive ? records.find(toPointer(range.begin)) : records.end();
        auto const* const block
            = record != records.end() && record->second.pool == nullptr ? &record->second.block : nullptr;
        if (isLive && block == nullptr && isPiece(range.begin))
        {
            continue;
        }
        // A segment has one stream, so a block of another begins a new one.
        if (segments.size() == first || segments.back().address + segments.back().size != range.begin
            || (block != nullptr && hasStream && block->stream.handle != segments.back().stream))
        {
            segments.push_back({range.begin, 0, device.index, nullptr, {}, extent.sizeClass == pool::kLARGE, true});
            hasStream = false;
        }
        auto& segment = segments.back();
        segment.size += range.size();
        if (block != nullptr)
        {
            segment.stream = block->stream.handle;
            hasStream = true;
        }
        auto const state = isLive ? PartState::kLIVE : extent.isHeld ? PartState::kPENDING : PartState::kFREE;
        segment.parts.push_back(block != nullptr ? partOf(*block) : Part{state, range.size(), extent.liveBytes});
    }
}

std::vector<Segment> GpuAllocator::listSegments(PoolId pool)
{
    auto const guard = mState->lock("memory_snapshot");
    std::vector<Segment> segments;
    for (auto const& [index, device] : mState->devices)
    {
        for (auto const& [id, each] : device.privatePools)
        {
            if (pool == PoolId{} || pool == id)
            {
                mState->listPrivate(device, each, segments);
            }
        }
        if (pool == PoolId{})
        {
            mState->listOrdinary(device, segments);
        }
    }
    std::ranges::sort(segments, {}, [](Segment const& segment) { return std::pair{segment.device, segment.address}; });
    return segments;
}

} // namespace tensorhold::detail::framework
