#include "interop/framework/gpuReport.h"

#include "memory/pool/access.h"
#include "memory/runtime/tagTable.h"

#include <set>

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

//! A gauge's totals can be reset, and the pool's cannot.
void advance(Gauge& gauge, pool::FrameworkCounts::Count before, pool::FrameworkCounts::Count now) noexcept
{
    gauge = {now.added - now.removed, now.peak, gauge.added + now.added - before.added,
        gauge.removed + now.removed - before.removed};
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

Part partOf(Allocation const& allocation)
{
    return {PartState::kLIVE, allocation.size, allocation.requested, allocation.context};
}

void addToCensus(pool::Census& census, PrivatePool const& pool)
{
    for (auto const range : pool.listPending())
    {
        ++census.heldBlocks[pool::classOf(range.size())];
        census.heldBytes[pool::classOf(range.size())] += range.size();
    }
    for (auto const& [address, piece] : pool.getPieces())
    {
        if (pool.getSource())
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

void sampleByPool(std::map<PoolId, Gauges>& byPool, PrivatePools& privatePools)
{
    std::map<PoolId, pool::ByClass> reserved;
    privatePools.forEach(
        [&](PrivatePool const& each)
        {
            auto& bytes = reserved[each.getId()];
            for (auto const& [address, piece] : each.getPieces())
            {
                bytes[piece.heap->sizeClass] += tagOf(piece.heap->tag).isAsleep ? 0 : piece.addresses.size();
            }
            byPool.try_emplace(each.getId());
        });
    for (auto& [id, gauges] : byPool)
    {
        auto const found = reserved.find(id);
        set(gauges, found != reserved.end() ? found->second : pool::ByClass{});
    }
    std::erase_if(byPool,
        [&](auto const& entry)
        {
            auto const& all = entry.second[0];
            return !reserved.contains(entry.first) && all.peak == 0 && all.added == 0 && all.removed == 0;
        });
}

} // namespace

void forEachGauge(GpuStats& stats, void (Gauge::*action)() noexcept)
{
    for (auto* const gauges : {&stats.allocations, &stats.allocatedBytes, &stats.requestedBytes,
             &stats.activeAllocations, &stats.activeBytes, &stats.pages, &stats.reservedBytes})
    {
        std::ranges::for_each(*gauges, action);
    }
    for (auto& [id, gauges] : stats.reservedBytesByPool)
    {
        std::ranges::for_each(gauges, action);
    }
}

void sampleStats(GpuStats& stats, pool::FrameworkCounts& counted, DevicePool& devicePool, PrivatePools& privatePools)
{
    auto const before = std::exchange(counted, pool::getFrameworkCounts(devicePool));
    for (std::size_t kind = 0; kind < stats.allocations.size(); ++kind)
    {
        advance(stats.allocations[kind], before.allocations[kind], counted.allocations[kind]);
        advance(stats.allocatedBytes[kind], before.bytes[kind], counted.bytes[kind]);
        advance(stats.requestedBytes[kind], before.requestedBytes[kind], counted.requestedBytes[kind]);
    }
    auto census = pool::takeCensus(devicePool);
    privatePools.forEach([&census](PrivatePool const& pool) { addToCensus(census, pool); });
    set(stats.pages, census.pages);
    set(stats.reservedBytes, census.reservedBytes);
    sampleByPool(stats.reservedBytesByPool, privatePools);
    // The pool can also be trimmed without this allocator's knowledge.
    stats.reservedBytes[0].peak
        = std::max(stats.reservedBytes[0].peak, static_cast<std::int64_t>(devicePool.getStats().peakReservedBytes));
    setActive(stats.activeAllocations, stats.allocations, census.heldBlocks);
    setActive(stats.activeBytes, stats.allocatedBytes, census.heldBytes);
}

void listPrivateSegments(LiveAllocations const& table, PrivatePool const& pool, std::vector<Segment>& segments)
{
    auto const first = segments.size();
    PrivatePool::Heap const* previous = nullptr;
    std::vector<PrivatePool::Heap const*> heaps;
    for (auto const& [address, piece] : pool.getPieces())
    {
        auto const& heap = *piece.heap;
        if (tagOf(heap.tag).isAsleep)
        {
            continue;
        }
        if (std::exchange(previous, &heap) != &heap || segments.back().address + segments.back().size != address)
        {
            segments.push_back({address, 0, heap.stream.device, heap.stream.handle, pool.getId(),
                heap.sizeClass == pool::kLARGE, !heap.isIsolated, piece.serial, pool.getSource() != nullptr});
            heaps.push_back(&heap);
        }
        segments.back().size += piece.addresses.size();
    }

    std::map<Address, std::size_t> pending;
    for (auto const range : pool.listPending())
    {
        pending[range.begin] = range.size();
    }
    for (std::size_t index = 0; index < heaps.size(); ++index)
    {
        auto& segment = segments[first + index];
        for (auto at = segment.address; at < segment.address + segment.size; at += segment.parts.back().size)
        {
            auto const free = heaps[index]->free.find(at);
            segment.parts.push_back(!free.empty() ? Part{PartState::kFREE, free.size()}
                    : pending.contains(at)        ? Part{PartState::kPENDING, pending[at]}
                                                  : partOf(table.find(toPointer(at))->allocation));
        }
    }
}

void listOrdinarySegments(LiveAllocations const& table, NotedStreams const& notedStreams, DevicePool& devicePool,
    PrivatePools& privatePools, std::vector<Segment>& segments)
{
    std::set<Address> pieces;
    privatePools.forEach(
        [&pieces](PrivatePool const& pool)
        {
            for (auto const& [address, piece] : pool.getPieces())
            {
                pieces.insert(address);
            }
        });
    auto const first = segments.size();
    bool hasStream = false;
    for (auto const& extent : pool::listExtents(devicePool))
    {
        auto const range = extent.addresses;
        bool const isLive = extent.liveBytes != 0;
        auto const* const record = isLive ? table.find(toPointer(range.begin)) : nullptr;
        auto const ordinary = record != nullptr && record->pool == nullptr
            ? record->allocation
            : notedStreams.describe(range.begin, {extent.liveBytes, extent.note});
        auto const* const allocation = ordinary.address != nullptr ? &ordinary : nullptr;
        if (isLive && pieces.contains(range.begin))
        {
            continue;
        }
        // A segment has one stream, so an allocation of another begins a new one.
        if (segments.size() == first || segments.back().address + segments.back().size != range.begin
            || (allocation != nullptr && hasStream && allocation->stream.handle != segments.back().stream))
        {
            segments.push_back(
                {range.begin, 0, devicePool.getDevice(), nullptr, {}, extent.sizeClass == pool::kLARGE, true});
            hasStream = false;
        }
        auto& segment = segments.back();
        segment.size += range.size();
        if (allocation != nullptr)
        {
            segment.stream = allocation->stream.handle;
            hasStream = true;
        }
        auto const state = isLive ? PartState::kLIVE : extent.isHeld ? PartState::kPENDING : PartState::kFREE;
        segment.parts.push_back(
            allocation != nullptr ? partOf(*allocation) : Part{state, range.size(), extent.liveBytes});
    }
}

} // namespace tensorhold::detail::framework
