// The users, routes and checkpoints of private pools.

#include "core/fail.h"
#include "interop/framework/gpuState.h"

#include <algorithm>
#include <set>

namespace tensorhold::detail::framework
{

PrivatePool& GpuAllocator::State::poolAt(int device, PoolId pool, char const* operation)
{
    auto& pools = deviceAt(device).privatePools;
    auto const found = pools.find(pool);
    if (found == pools.end())
    {
        fail("{}: device {} has no private pool ({}, {})", operation, device, pool.first, pool.second);
    }
    return found->second;
}

void GpuAllocator::State::awaitPending(Lock& guard, Device& device)
{
    DeviceFences deviceFences;
    Fences fences;
    for (auto& [id, pool] : device.privatePools)
    {
        std::ranges::copy(pool.listFences(deviceFences), std::back_inserter(fences));
    }
    {
        Unlocked const unlocked{guard};
        std::ranges::for_each(fences, &Fence::synchronize);
    }
    for (auto& [id, pool] : device.privatePools)
    {
        pool.collect();
    }
}

void GpuAllocator::retainPool(int device, PoolId pool, std::shared_ptr<SegmentSource> source)
{
    auto const guard = mState->lock("retainPool");
    if (pool == PoolId{})
    {
        fail("retainPool: (0, 0) is the ordinary memory, not a private pool");
    }
    auto const [entry, isNew] = mState->deviceAt(device).privatePools.try_emplace(pool);
    if (isNew)
    {
        entry->second.id = pool;
        entry->second.source = std::move(source);
    }
    else if (source)
    {
        fail("retainPool: the private pool ({}, {}) exists, and cannot change its allocator", pool.first, pool.second);
    }
    ++entry->second.users;
}

void GpuAllocator::releasePool(int device, PoolId pool)
{
    if (isInherited())
    {
        return;
    }
    std::scoped_lock const guard{mState->mutex};
    auto& found = mState->poolAt(device, pool, "releasePool");
    if (found.users == 0)
    {
        fail("releasePool: the private pool ({}, {}) has no user left", pool.first, pool.second);
    }
    --found.users;
    State::dropIfEmpty(mState->deviceAt(device), found);
}

int GpuAllocator::getUserCount(int device, PoolId pool) const
{
    auto const guard = mState->lock("use_count");
    auto const& pools = mState->deviceAt(device).privatePools;
    return pools.contains(pool) ? pools.at(pool).users : 0;
}

void GpuAllocator::setLending(int device, PoolId pool, bool isLending)
{
    // A pool's destructor calls this, also in a forked child.
    if (!isInherited())
    {
        std::scoped_lock const guard{mState->mutex};
        mState->poolAt(device, pool, "use_on_oom").isLending = isLending;
    }
}

void GpuAllocator::setUnsplit(int device, PoolId pool)
{
    auto const guard = mState->lock("no_split");
    mState->poolAt(device, pool, "no_split").isUnsplit = true;
}

void GpuAllocator::beginRoute(Stream current, PoolId pool, Filter filter)
{
    retainPool(current.device, pool);
    auto const guard = mState->lock("beginRoute");
    // The pools ask every vouched stream whether it is capturing before they look at the whole device.
    std::optional<CudaStream> watched;
    if (detail::stateOf(mState->streams.of(current)) == nullptr)
    {
        watched = CudaStream::vouchFor(current.handle, current.device);
    }
    auto& target = mState->poolAt(current.device, pool, "beginRoute");
    auto& device = mState->deviceAt(current.device);
    logFailure([&] { pool::fenceFreedMemory(device.pool); });
    device.routes.push_back({&target, std::move(filter), std::this_thread::get_id(), std::move(watched)});
}

void GpuAllocator::beforeSynchronize(int device)
{
    if (pool::hasProcessPool(device) && !isInherited())
    {
        logFailure([&] { pool::fenceFreedMemory(DevicePool::forDevice(device)); });
    }
}

void GpuAllocator::endRoute(int device, PoolId pool)
{
    auto const guard = mState->lock("endRoute");
    auto& routes = mState->deviceAt(device).routes;
    // Several threads may route to one pool, and a capture may end on another thread than it began on.
    for (bool const onAnyThread : {false, true})
    {
        auto const route = std::find_if(routes.rbegin(), routes.rend(),
            [&](State::Route const& each)
            { return each.pool->id == pool && (onAnyThread || each.thread == std::this_thread::get_id()); });
        if (route != routes.rend())
        {
            auto& ended = *route->pool;
            routes.erase(std::next(route).base());
            // The streams of a capture give a fence only now, before they join the next one.
            logFailure([&] { ended.collect(); });
            return;
        }
    }
    fail("endRoute: no requests on device {} are routed to the private pool ({}, {})", device, pool.first, pool.second);
}

std::vector<Block> GpuAllocator::listLive(int device, PoolId pool) const
{
    auto const guard = mState->lock("listLive");
    auto const* const found = &mState->poolAt(device, pool, "listLive");
    std::vector<Block> blocks;
    for (auto const& [address, record] : mState->records)
    {
        if (record.pool == found)
        {
            blocks.push_back(record.block);
        }
    }
    std::ranges::sort(blocks, {}, &Block::address);
    return blocks;
}

std::vector<Block> GpuAllocator::restore(int device, PoolId pool, std::vector<Block> const& checkpoint)
{
    auto& state = *mState;
    auto before = listLive(device, pool);
    auto guard = state.lock("restore");
    auto& owner = state.deviceAt(device);
    auto& found = state.poolAt(device, pool, "restore");
    auto const isLive = [&](Block const& block)
    {
        auto const record = state.records.find(block.address);
        return record != state.records.end() && record->second.block.size == block.size;
    };
    std::set<void const*> kept;
    for (auto const& block : checkpoint)
    {
        if (found.users == 0 || !found.covers(rangeOf(block)))
        {
            fail("restore: the private pool ({}, {}) was released after the checkpoint", pool.first, pool.second);
        }
        if (isLive(block))
        {
            kept.insert(block.address);
        }
    }

    for (auto const& block : before)
    {
        if (!kept.contains(block.address) && isLive(block))
        {
            found.give(rangeOf(state.remove(state.records.find(block.address)).block));
        }
    }
    // Whoever restores a pool decides which of its graphs may run next.
    found.forgetGraphs();
    State::awaitPending(guard, owner);
    auto& settled = state.poolAt(device, pool, "restore");
    for (auto const& block : checkpoint)
    {
        if (!kept.contains(block.address) && !settled.isFree(rangeOf(block)))
        {
            fail("restore: the block of {} bytes at {} is held, or in use by a capture or another thread", block.size,
                block.address);
        }
    }
    for (auto const& block : checkpoint)
    {
        if (!kept.contains(block.address))
        {
            settled.takeExactly(rangeOf(block));
            state.add(owner, &settled, rangeOf(block), block);
        }
    }
    return before;
}

} // namespace tensorhold::detail::framework
