#pragma once

#include "interop/framework/privatePool.h"

#include <atomic>
#include <thread>

namespace tensorhold::detail::framework
{

//! One device's private pools, their users, and the routes that send requests to them. Not thread-safe.
//!
//! Invariants: every route leads to a pool that exists; a pool exists only while it has a user, a piece, or a thread
//!             that is fetching one.
class PrivatePools
{
public:
    struct Route
    {
        PrivatePool* pool;
        GpuAllocator::Filter filter;
        std::optional<CudaStream> watched{}; //!< Vouches for a stream that is not lasting, while the route is open.
        std::thread::id thread = std::this_thread::get_id();
    };

    explicit PrivatePools(DevicePool& devicePool) noexcept
        : mDevicePool{devicePool}
    {
    }

    //! Adds a user to the pool, which is made if it is new.
    PrivatePool& retain(PoolId id, std::shared_ptr<SegmentSource> source = nullptr);
    void release(PoolId id);
    [[nodiscard]] int countUsers(PoolId id) const;

    //! Throws Error, naming `operation`, if there is no such pool.
    [[nodiscard]] PrivatePool& at(PoolId id, char const* operation);

    void beginRoute(Route route)
    {
        mRoutes.push_back(std::move(route));
        mHasRoutes = true;
    }

    //! Any thread may ask.
    [[nodiscard]] bool hasRoutes() const noexcept
    {
        return mHasRoutes.load(std::memory_order_acquire);
    }

    void endRoute(PoolId id);
    //! The pool of the latest route that accepts `stream`, or null.
    [[nodiscard]] PrivatePool* findRouted(cudaStream_t stream) const;

    //! Keeps the pool and its free pieces for as long as the result lives, so that the caller can let go of its lock
    //! while it fetches a piece.
    [[nodiscard]] std::shared_ptr<void> keepWhileGrowing(PoolId id);
    //! The arena that the pool's large pieces for `stream` and a sleepable `tag` come from, so that they follow each
    //! other and merge.
    [[nodiscard]] ArenaId arenaFor(PoolId id, cudaStream_t stream, TagId tag = 0);

    //! Lets `takePieces` take from each pool that has no user, and drops the pools that it leaves empty.
    void shrinkUnused(std::function<void(PrivatePool&)> const& takePieces);

    template <typename Visit>
    void forEach(Visit visit)
    {
        for (auto& [id, entry] : mPools)
        {
            visit(entry.pool);
        }
    }

    void validate() const;

private:
    struct Entry
    {
        PrivatePool pool;
        int users{};
        int growers{};
        std::map<std::pair<cudaStream_t, TagId>, ArenaId> arenas{};

        [[nodiscard]] bool isUnused() const noexcept
        {
            return users == 0 && growers == 0;
        }
    };

    void dropIfEmpty(Entry& entry);

    DevicePool& mDevicePool;
    std::map<PoolId, Entry> mPools;
    std::vector<Route> mRoutes;
    std::atomic<bool> mHasRoutes{};
    std::map<TagId, std::vector<ArenaId>> mSpareArenas; //!< Those of pools that are gone.
};

} // namespace tensorhold::detail::framework
