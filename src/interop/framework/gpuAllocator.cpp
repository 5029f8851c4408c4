#include "tensorhold/detail/interop/framework/gpuAllocator.h"

#include "core/sizeMath.h"
#include "interop/framework/allocatorState.h"
#include "tensorhold/interop/handover.h"

#include <set>

namespace tensorhold::detail::framework
{

GpuAllocator::GpuAllocator(CurrentStream currentStream, PoolOfDevice poolOfDevice)
    : mState{std::make_shared<AllocatorState>(std::move(currentStream), std::move(poolOfDevice))}
{
    AllocatorState::listAll(mState);
    Pressure::add(Pressure::Stage::kPOOLS,
        [weak = std::weak_ptr{mState}](Shortage const& shortage)
        {
            auto const state = shortage.memory == MemoryType::kGPU ? weak.lock() : nullptr;
            return state && state->makeRoom(shortage);
        });
}

GpuAllocator::~GpuAllocator() = default;

Allocation GpuAllocator::allocate(std::size_t bytes, Stream stream, std::shared_ptr<void> context)
{
    return mState->allocate(bytes, stream, std::move(context));
}

Allocation GpuAllocator::allocateAt(void* address, std::size_t bytes, Stream stream, std::shared_ptr<void> context)
{
    return mState->allocateAt(address, bytes, stream, std::move(context));
}

Allocation GpuAllocator::free(void* address)
{
    return mState->free(address);
}

void* GpuAllocator::allocateIfHit(std::size_t bytes, Stream stream)
{
    return mState->allocateIfHit(bytes, stream);
}

bool GpuAllocator::freeIfHit(void* address)
{
    return mState->freeIfHit(address);
}

std::optional<Allocation> GpuAllocator::find(void const* address) const
{
    auto const guard = mState->lock("find");
    if (auto const* const record = mState->table.find(address))
    {
        return record->allocation;
    }
    if (auto noted = mState->findNoted(address); noted.address != nullptr)
    {
        return noted;
    }
    auto const found = mState->table.list(
        [address](auto const& record) { return rangeOf(record.allocation).contains(toAddress(address)); });
    return found.empty() ? std::nullopt : std::optional{found.front()};
}

bool GpuAllocator::recordStream(void const* address, Stream stream)
{
    auto const guard = mState->lock("record_stream");
    auto const* const record = mState->table.find(address);
    auto const allocation = record != nullptr ? record->allocation : mState->findNoted(address);
    if (address == nullptr || allocation.address != address)
    {
        return false;
    }
    auto const own = allocation.stream;
    if (stream.handle == own.handle && stream.device == own.device)
    {
        return true;
    }
    auto const ref = mState->streams.of(stream);
    if (allocation.pool == PoolId{})
    {
        mState->deviceAt(own.device).pool.recordStream(address, ref);
        return true;
    }
    // A capturing stream cannot be fenced, so the memory waits for the end of the capture. It need not wait for the end
    // of the graph, since the graphs of one pool run one after another.
    auto end = Timeline{ref, stream.device}.markLater();
    // The timeline's own key would merge this use with those that last as long as the capture's graph.
    Timeline::Key const key{Timeline::Kind::kKNOWN, reinterpret_cast<std::uint64_t>(end.getUnfencedStream()),
        static_cast<std::uint64_t>(stream.device) + 1};
    logUse(address, Use{std::move(end), key, true});
    return true;
}

std::shared_ptr<void> GpuAllocator::hold(void const* address)
{
    refuseIfInherited("hold");
    Range const byte{toAddress(address), toAddress(address) + 1};
    auto* pool = DevicePool::owning(address);
    for (auto const& state : AllocatorState::listAll())
    {
        std::scoped_lock const guard{state->mutex};
        for (auto const& [index, device] : state->devices)
        {
            PrivatePool const* owner = nullptr;
            device->privatePools.forEach(
                [&](PrivatePool const& each) { owner = each.covers(byte) && !each.isFree(byte) ? &each : owner; });
            if (owner != nullptr && owner->getSource())
            {
                return logHold(address);
            }
            // The device's pool passes a hold on to the piece's allocator, and a sleep sees it there.
            pool = owner != nullptr ? &device->pool : pool;
        }
    }
    return pool != nullptr ? std::make_shared<DevicePool::Hold>(pool->hold(address)) : nullptr;
}

void GpuAllocator::retainPool(int device, PoolId pool, std::shared_ptr<SegmentSource> source)
{
    auto const guard = mState->lock("retainPool");
    auto& pools = mState->deviceAt(device).privatePools;
    bool const isNew = pools.countUsers(pool) == 0;
    if (auto& retained = pools.retain(pool, std::move(source)); isNew)
    {
        retained.homeTag = findSleepableTag(retained);
    }
}

TagId GpuAllocator::findHomeTag(Stream stream) const
{
    if (!gHasSleepableTag || currentTagLabel().tag != 0)
    {
        return 0;
    }
    auto const guard = mState->lock("allocate");
    auto const* const routed = mState->deviceAt(stream.device).privatePools.findRouted(stream.handle);
    return routed != nullptr ? routed->homeTag : 0;
}

void GpuAllocator::releasePool(int device, PoolId pool)
{
    // A pool's destructor calls this, setLending and trim, also in a forked child.
    if (!isDriverInherited())
    {
        // Outlives the lock, since a source that is written in Python needs the GIL to be destroyed.
        std::shared_ptr<SegmentSource> source;
        std::scoped_lock const guard{mState->mutex};
        auto& pools = mState->deviceAt(device).privatePools;
        source = pools.at(pool, "releasePool").getSource();
        pools.release(pool);
    }
}

int GpuAllocator::getUserCount(int device, PoolId pool) const
{
    auto const guard = mState->lock("use_count");
    return mState->deviceAt(device).privatePools.countUsers(pool);
}

void GpuAllocator::setLending(int device, PoolId pool, bool isLending)
{
    if (!isDriverInherited())
    {
        std::scoped_lock const guard{mState->mutex};
        mState->deviceAt(device).privatePools.at(pool, "use_on_oom").isLending = isLending;
    }
}

void GpuAllocator::setUnsplit(int device, PoolId pool)
{
    auto const guard = mState->lock("no_split");
    mState->deviceAt(device).privatePools.at(pool, "no_split").isUnsplit = true;
}

void GpuAllocator::beginRoute(Stream current, PoolId pool, Filter filter)
{
    auto const guard = mState->lock("beginRoute");
    auto& device = mState->deviceAt(current.device);
    PrivatePools::Route route{&device.privatePools.retain(pool), std::move(filter)};
    // The pools ask every vouched stream whether it is capturing before they fence the whole device.
    if (detail::stateOf(mState->streams.of(current)) == nullptr)
    {
        route.watched = CudaStream::vouchFor(current.handle, current.device);
    }
    logFailure([&] { pool::fenceFreedMemory(device.pool); });
    device.privatePools.beginRoute(std::move(route));
}

void GpuAllocator::endRoute(int device, PoolId pool)
{
    auto const guard = mState->lock("endRoute");
    mState->deviceAt(device).privatePools.endRoute(pool);
}

std::vector<Allocation> GpuAllocator::listLive(int device, PoolId pool) const
{
    auto const guard = mState->lock("listLive");
    auto const* const found = &mState->deviceAt(device).privatePools.at(pool, "listLive");
    return mState->table.list([found](auto const& record) { return record.pool == found; });
}

std::vector<Allocation> GpuAllocator::restore(int device, PoolId pool, std::vector<Allocation> const& checkpoint)
{
    auto guard = mState->lock("restore");
    auto& table = mState->table;
    auto& owner = mState->deviceAt(device);
    auto& found = owner.privatePools.at(pool, "restore");
    std::set<void const*> kept;
    std::vector<Allocation> missing;
    for (auto const& allocation : checkpoint)
    {
        if (owner.privatePools.countUsers(pool) == 0 || !found.covers(rangeOf(allocation)))
        {
            fail("restore: the private pool ({}, {}) was released after the checkpoint", pool.first, pool.second);
        }
        if (auto const* const live = table.find(allocation.address); live && live->allocation.size == allocation.size)
        {
            kept.insert(allocation.address);
        }
        else
        {
            missing.push_back(allocation);
        }
    }

    auto before = table.list([&found](auto const& record) { return record.pool == &found; });
    for (auto const& allocation : before)
    {
        if (!kept.contains(allocation.address))
        {
            table.extract(allocation.address);
            found.give(rangeOf(allocation));
        }
    }
    // Whoever restores a pool decides which of its graphs may run next.
    found.forgetGraphs();
    owner.awaitPending(guard);
    // Another thread may have dropped the pool during the wait.
    auto& settled = owner.privatePools.at(pool, "restore");
    for (auto const& allocation : missing)
    {
        if (!settled.isFree(rangeOf(allocation)))
        {
            fail("restore: the block of {} bytes at {} is held, or in use by a capture or another thread",
                allocation.size, allocation.address);
        }
    }
    for (auto const& allocation : missing)
    {
        settled.takeExactly(rangeOf(allocation));
        table.add(allocation, rangeOf(allocation), owner.pool, &settled);
    }
    return before;
}

void GpuAllocator::beforeSynchronize(int device)
{
    if (pool::hasProcessPool(device) && !isDriverInherited())
    {
        logFailure([&] { pool::fenceFreedMemory(DevicePool::forDevice(device)); });
    }
}

void GpuAllocator::trim(PoolId pool)
{
    if (isDriverInherited())
    {
        return;
    }
    if (pool == PoolId{})
    {
        releaseKept(true);
    }
    Lock guard{mState->mutex};
    for (auto const& entry : mState->devices)
    {
        auto& device = *entry.second;
        auto const returned = device.releaseUnused(guard, pool).toPool;
        // For one pool, trim only as much as it has returned: the ordinary memory's idle pages are still wanted.
        auto const keep = pool == PoolId{} ? 0 : subtractOrZero(device.pool.getStats().reservedBytes, returned);
        unlocked(guard, [&] { device.pool.trim(keep); });
        device.sample();
    }
}

void GpuAllocator::setLimit(int device, std::optional<std::size_t> bytes)
{
    auto guard = mState->lock("set_per_process_memory_fraction");
    auto& found = mState->deviceAt(device);
    found.sample();
    guard.unlock();
    found.supply.setLimit(bytes);
}

std::size_t GpuAllocator::getRoom(int device, std::size_t freeOnDevice)
{
    auto const guard = mState->lock("cacheInfo");
    auto const& pool = mState->deviceAt(device).pool;
    auto const stats = pool.getStats();
    return subtractOrZero(
        std::min(stats.reservedBytes + freeOnDevice, pool.getLimit()), stats.usedBytes + stats.heldBytes);
}

GpuStats GpuAllocator::getStats(int device)
{
    auto const guard = mState->lock("memory_stats");
    // Making a pool would create a context on its GPU.
    if (!mState->devices.contains(device) && !pool::hasProcessPool(device))
    {
        return {};
    }
    auto& found = mState->deviceAt(device);
    found.sample();
    return found.stats;
}

std::pair<std::size_t, std::size_t> GpuAllocator::getTotals(int device)
{
    auto const guard = mState->lock("memory_stats");
    auto const& found = mState->deviceAt(device);
    auto const bytes = pool::getFrameworkCounts(found.pool).bytes[0];
    return {bytes.added - bytes.removed, found.pool.getStats().reservedBytes + found.supply.getSourceBytes()};
}

void GpuAllocator::resetPeaks(int device)
{
    auto const guard = mState->lock("reset_peak_memory_stats");
    if (mState->devices.contains(device))
    {
        auto& found = mState->deviceAt(device);
        found.pool.resetPeaks();
        pool::resetFrameworkPeaks(found.pool);
        found.sample();
        forEachGauge(found.stats, &Gauge::resetPeak);
    }
}

void GpuAllocator::resetTotals(int device)
{
    auto const guard = mState->lock("reset_accumulated_memory_stats");
    if (mState->devices.contains(device))
    {
        auto& found = mState->deviceAt(device);
        found.sample();
        forEachGauge(found.stats, &Gauge::resetTotals);
        found.stats.retries = found.stats.failures = 0;
    }
}

std::vector<Segment> GpuAllocator::listSegments(PoolId pool)
{
    auto const guard = mState->lock("memory_snapshot");
    std::vector<Segment> segments;
    for (auto const& [index, device] : mState->devices)
    {
        device->privatePools.forEach(
            [&](PrivatePool const& each)
            {
                if (pool == PoolId{} || pool == each.getId())
                {
                    listPrivateSegments(mState->table, each, segments);
                }
            });
        if (pool == PoolId{})
        {
            listOrdinarySegments(mState->table, device->notedStreams, device->pool, device->privatePools, segments);
        }
    }
    std::ranges::sort(segments, {}, [](Segment const& segment) { return std::pair{segment.device, segment.address}; });
    return segments;
}

void GpuAllocator::validate() const
{
    auto guard = mState->lock("validate");
    mState->table.validate();
    for (auto const& entry : mState->devices)
    {
        entry.second->privatePools.validate();
        unlocked(guard, [&] { entry.second->supply.validate(); });
    }
}

} // namespace tensorhold::detail::framework
