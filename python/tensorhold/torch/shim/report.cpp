// Statistics, snapshots and history.

#include "allocator.h"
#include "nccl.h"

#include <algorithm>

namespace tensorhold::shim
{
namespace
{

c10::CachingAllocator::StatArray toStats(framework::Gauges const& gauges) noexcept
{
    return {toStat(gauges[0]), toStat(gauges[1]), toStat(gauges[2])};
}

//! From 2.13.
void addStatsByPool(auto& stats, framework::GpuStats const& ours)
{
    if constexpr (requires { stats.reserved_bytes_by_private_pools; })
    {
        for (auto const& [pool, gauges] : ours.reservedBytesByPool)
        {
            stats.reserved_bytes_by_private_pools[pool] = toStats(gauges);
        }
    }
}

//! In the terms of PyTorch's settings: any block may be split, and any pinned block is cached.
void describeSettings(auto& settings)
{
    settings.max_split_size = std::numeric_limits<std::size_t>::max();
    settings.expandable_segments = true;
    if constexpr (requires { settings.max_cached_size; })
    {
        settings.max_cached_size = std::numeric_limits<std::size_t>::max();
    }
}

caching::SegmentInfo toInfo(framework::Segment const& segment)
{
    using State = framework::Segment::State;
    caching::SegmentInfo info;
    info.device = static_cast<c10::DeviceIndex>(segment.device);
    info.registration_counter = segment.serial;
    info.address = segment.address;
    info.total_size = segment.size;
    info.stream = segment.stream;
    info.is_large = segment.isLarge;
    info.is_expandable = segment.canGrow;
    info.owner_private_pool_id = segment.pool;
    for (auto const& part : segment.parts)
    {
        auto& block = info.blocks.emplace_back();
        block.size = part.size;
        block.requested_size = part.requested;
        block.allocated = part.state == State::kLIVE;
        block.active = part.state != State::kFREE;
        block.context_when_allocated = std::static_pointer_cast<c10::GatheredContext>(part.context);
        info.requested_size += part.requested;
        info.allocated_size += block.allocated ? part.size : 0;
        info.active_size += block.active ? part.size : 0;
    }
    return info;
}

} // namespace

caching::DeviceStats Allocator::getDeviceStats(Device device)
{
    auto const ours = mGpu.getStats(checked(device));
    caching::DeviceStats stats;
    stats.allocation = toStats(ours.allocations);
    stats.allocated_bytes = toStats(ours.allocatedBytes);
    stats.requested_bytes = toStats(ours.requestedBytes);
    stats.active = toStats(ours.activeAllocations);
    stats.active_bytes = toStats(ours.activeBytes);
    stats.segment = toStats(ours.pages);
    stats.reserved_bytes = toStats(ours.reservedBytes);
    stats.num_alloc_retries = ours.retries;
    stats.num_ooms = ours.failures;
    stats.num_device_alloc = ours.pages[0].added;
    stats.num_device_free = ours.pages[0].removed;
    stats.max_split_size = -1;
    addStatsByPool(stats, ours);
    return stats;
}

void Allocator::resetAccumulatedStats(Device device)
{
    mGpu.resetTotals(checked(device));
}

void Allocator::resetPeakStats(Device device)
{
    mGpu.resetPeaks(checked(device));
}

caching::SnapshotInfo Allocator::snapshot(PoolId pool, bool withTraces)
{
    caching::SnapshotInfo result{};
    std::map<int, std::size_t> activeBytes;
    // The backend nccl2, the default from 2.15, registers the segments that exist when its first communicator is made.
    bool const isForRegistration = pool == PoolId{} && isCallFromNccl(__builtin_return_address(0));
    for (auto const& segment : mGpu.listSegments(pool))
    {
        if (segment.isFromSource || !isForRegistration)
        {
            activeBytes[segment.device] += result.segments.emplace_back(toInfo(segment)).active_size;
        }
    }
    for (auto const& [device, bytes] : activeBytes)
    {
        mHistory.record(History::Action::SNAPSHOT, {nullptr, bytes, bytes, {nullptr, device}, pool});
    }
    if (withTraces)
    {
        mHistory.report(result, std::max(mDevices.load(), 0));
    }
    describeSettings(result.config_metadata);
    return result;
}

std::vector<caching::StreamSegmentSize> Allocator::getExpandableSegmentSizes(Device device)
{
    std::vector<caching::StreamSegmentSize> sizes;
    for (auto const& segment : mGpu.listSegments())
    {
        if (segment.device == device && segment.canGrow)
        {
            sizes.emplace_back(segment.stream, !segment.isLarge, segment.size);
        }
    }
    return sizes;
}

bool Allocator::isHistoryEnabled()
{
    return mHistory.isEnabled();
}

void Allocator::recordHistory(bool isEnabled, caching::CreateContextFn gather, std::size_t mostEntries,
    caching::RecordContext when, bool clear, std::vector<std::string> const& skipped)
{
    mHistory.configure(isEnabled, gather, mostEntries, when, clear || !isEnabled, skipped);
}

History::Context Allocator::getContextForPointer(void const* address)
{
    auto const allocation = mGpu.find(address);
    return allocation && allocation->address == address
        ? std::static_pointer_cast<c10::GatheredContext>(allocation->context)
        : nullptr;
}

void Allocator::annotateMemory(void const* address, std::string const& text)
{
    auto const allocation = mGpu.find(address);
    TORCH_CHECK(allocation && allocation->address == address, "no live allocation begins at ", address);
    // By name, since older releases lack the enumerator.
    mHistory.record(c10::CachingDeviceAllocator::parseTraceEntryAction("annotate"), *allocation,
        mHistory.gather(caching::RecordContext::ALLOC), &text);
}

void Allocator::recordAnnotation(std::vector<std::pair<std::string, std::string>> const& metadata)
{
    mHistory.annotate(metadata);
}

void Allocator::pushCompileContext(std::string& context)
{
    History::compileContexts().push_back(context);
}

void Allocator::popCompileContext()
{
    if (auto& contexts = History::compileContexts(); !contexts.empty())
    {
        contexts.pop_back();
    }
}

void Allocator::setUserMetadata(std::string const& metadata)
{
    History::userMetadata() = metadata;
}

std::string Allocator::getUserMetadata()
{
    return History::userMetadata();
}

void Allocator::attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker)
{
    // NCCL attaches one, and reads its variable, only when a process group is made.
    refuseNcclHook();
    // From 2.15 every process group does so. It needs no more than the segments, so hits can stay on the fast path.
    mHistory.addTracker(std::move(tracker), /*needsOnlySegments=*/isCallFromNccl(__builtin_return_address(0)));
}

} // namespace tensorhold::shim
