#include "interop/framework/privatePools.h"

#include "core/invariant.h"
#include "memory/pool/access.h"

namespace tensorhold::detail::framework
{

PrivatePool& PrivatePools::retain(PoolId id, std::shared_ptr<SegmentSource> source)
{
    if (id == PoolId{})
    {
        fail("retainPool: (0, 0) is the ordinary memory, not a private pool");
    }
    if (!mPools.contains(id))
    {
        mPools.emplace(id, Entry{PrivatePool{id, std::move(source)}});
    }
    else if (source)
    {
        fail("retainPool: the private pool ({}, {}) exists, and cannot change its allocator", id.first, id.second);
    }
    ++mPools.at(id).users;
    return mPools.at(id).pool;
}

void PrivatePools::release(PoolId id)
{
    auto& entry = mPools.at(at(id, "releasePool").getId());
    if (entry.users == 0)
    {
        fail("releasePool: the private pool ({}, {}) has no user left", id.first, id.second);
    }
    --entry.users;
    dropIfEmpty(entry);
}

int PrivatePools::countUsers(PoolId id) const
{
    return mPools.contains(id) ? mPools.at(id).users : 0;
}

PrivatePool& PrivatePools::at(PoolId id, char const* operation)
{
    if (!mPools.contains(id))
    {
        fail("{}: device {} has no private pool ({}, {})", operation, mDevicePool.getDevice(), id.first, id.second);
    }
    return mPools.at(id).pool;
}

void PrivatePools::endRoute(PoolId id)
{
    // Several threads may route to one pool, and a capture may end on another thread than it began on.
    for (bool const onAnyThread : {false, true})
    {
        auto const route = std::find_if(mRoutes.rbegin(), mRoutes.rend(),
            [&](Route const& each)
            { return each.pool->getId() == id && (onAnyThread || each.thread == std::this_thread::get_id()); });
        if (route != mRoutes.rend())
        {
            mRoutes.erase(std::next(route).base());
            mHasRoutes = !mRoutes.empty();
            // The streams of a capture can be fenced only now, before they join the next capture.
            logFailure([&] { mPools.at(id).pool.collect(); });
            return;
        }
    }
    fail("endRoute: no requests on device {} are routed to the private pool ({}, {})", mDevicePool.getDevice(),
        id.first, id.second);
}

PrivatePool* PrivatePools::findRouted(cudaStream_t stream) const
{
    auto const route
        = std::find_if(mRoutes.rbegin(), mRoutes.rend(), [stream](Route const& each) { return each.filter(stream); });
    return route != mRoutes.rend() ? route->pool : nullptr;
}

std::shared_ptr<void> PrivatePools::keepWhileGrowing(PoolId id)
{
    auto& entry = mPools.at(id);
    ++entry.growers;
    return {nullptr,
        [this, &entry](void*)
        {
            --entry.growers;
            dropIfEmpty(entry);
        }};
}

ArenaId PrivatePools::arenaFor(PoolId id, cudaStream_t stream, TagId tag)
{
    auto& arenas = mPools.at(id).arenas;
    std::pair const key{stream, tag};
    if (!arenas.contains(key))
    {
        auto& spares = mSpareArenas[tag];
        if (spares.empty())
        {
            spares.push_back(pool::createArenaForPieces(mDevicePool, tag));
        }
        arenas[key] = spares.back();
        spares.pop_back();
    }
    return arenas[key];
}

void PrivatePools::shrinkUnused(std::function<void(PrivatePool&)> const& takePieces)
{
    for (auto next = mPools.begin(); next != mPools.end();)
    {
        if (auto& entry = (next++)->second; entry.isUnused())
        {
            takePieces(entry.pool);
            dropIfEmpty(entry);
        }
    }
}

void PrivatePools::dropIfEmpty(Entry& entry)
{
    if (entry.isUnused() && entry.pool.getPieces().empty())
    {
        for (auto const& [streamAndTag, arena] : entry.arenas)
        {
            mSpareArenas[streamAndTag.second].push_back(arena);
        }
        std::erase_if(mRoutes, [&entry](Route const& route) { return route.pool == &entry.pool; });
        mHasRoutes = !mRoutes.empty();
        mPools.erase(entry.pool.getId());
    }
}

void PrivatePools::validate() const
{
    std::size_t routes = 0;
    for (auto const& [id, entry] : mPools)
    {
        require(!entry.isUnused() || !entry.pool.getPieces().empty(), "a private pool has a user or a piece");
        routes += static_cast<std::size_t>(std::ranges::count(mRoutes, &entry.pool, &Route::pool));
        entry.pool.validate();
    }
    require(routes == mRoutes.size(), "every route leads to a private pool that exists");
}

} // namespace tensorhold::detail::framework
