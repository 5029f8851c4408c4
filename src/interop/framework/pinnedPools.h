#pragma once

#include "core/fail.h"
#include "interop/framework/pinnedChunks.h"

#include <map>
#include <thread>

namespace tensorhold::detail::framework
{

//! The pools of a PinnedCache, their users, and the threads that are routed to them. Not thread-safe.
//!
//! Invariants: the ordinary pool always exists; any other exists while it has a user, a route or a chunk.
class PinnedPools
{
public:
    struct Pool
    {
        Pool(PoolId name, std::shared_ptr<PinnedLedger> const& ledger)
            : id{name}
            , chunks{name, ledger}
        {
        }

        PoolId const id;
        PinnedChunks chunks;
        int users = 1;
        int routes{};
        std::size_t liveBytes{};
        std::size_t peakBytes{}; //!< Of live blocks, since the last trim.

        [[nodiscard]] bool isUnused() const noexcept
        {
            return users + routes == 0;
        }
    };

    //! Shared, so that a caller can use a pool's chunks without its lock.
    using PoolPtr = std::shared_ptr<Pool>;

    explicit PinnedPools(std::shared_ptr<PinnedLedger> ledger)
        : mLedger{std::move(ledger)}
    {
        create({});
    }

    void create(PoolId id)
    {
        if (!mPools.try_emplace(id, std::make_shared<Pool>(id, mLedger)).second)
        {
            fail("createPool: the pinned pool ({}, {}) exists already", id.first, id.second);
        }
    }

    //! Null for the ordinary memory, and for a pool that does not exist.
    [[nodiscard]] PoolPtr find(PoolId id) const
    {
        auto const found = mPools.find(id);
        return found != mPools.end() && id != PoolId{} ? found->second : nullptr;
    }

    [[nodiscard]] std::vector<PoolPtr> list() const
    {
        std::vector<PoolPtr> pools;
        for (auto const& [id, each] : mPools)
        {
            pools.push_back(each);
        }
        return pools;
    }

    //! Forgets the pools that have neither a user, a route nor a chunk.
    void dropEmpty()
    {
        std::erase_if(mPools,
            [](auto const& entry) { return entry.second->isUnused() && entry.second->chunks.getReservedSize() == 0; });
    }

    // These concern the calling thread.

    void beginRoute(PoolId id)
    {
        auto const target = find(id);
        if (!target || target->users == 0)
        {
            fail("beginRoute: the pinned pool ({}, {}) does not exist, or was released", id.first, id.second);
        }
        mRoutes[std::this_thread::get_id()].push_back(target);
        ++target->routes;
    }

    //! The pool of the latest route, or else the ordinary one.
    [[nodiscard]] PoolPtr const& findRouted() const
    {
        auto const found = mRoutes.find(std::this_thread::get_id());
        return found != mRoutes.end() ? found->second.back() : mPools.at({});
    }

    //! Ends the latest route, and returns its pool. Null if there is none.
    PoolPtr endRoute()
    {
        auto const found = mRoutes.find(std::this_thread::get_id());
        if (found == mRoutes.end())
        {
            return nullptr;
        }
        auto target = std::move(found->second.back());
        --target->routes;
        found->second.pop_back();
        if (found->second.empty())
        {
            mRoutes.erase(found);
        }
        return target;
    }

private:
    std::shared_ptr<PinnedLedger> mLedger;
    std::map<PoolId, PoolPtr> mPools;
    std::map<std::thread::id, std::vector<PoolPtr>> mRoutes; //!< Latest last. None of the lists is empty.
};

} // namespace tensorhold::detail::framework
