#pragma once

#include "memory/pool/poolParts.h"

#include <mutex>

namespace tensorhold::detail::pool
{

//! An allocation or a free that needs only its timeline's lanes. Work on one stream runs in order, so the stream's own
//! freed blocks need no event. Thread-safe, without the pool's lock.
//! Invariant: a call takes one lock and writes one record, or changes nothing and leaves the request to the slow path.
class Hits
{
public:
    struct Result
    {
        Address address{}; //!< 0 for a request that was left alone.
        ArenaId arena{};
        bool needsUpkeep{}; //!< The lane wants a poll, an event or a reset of the layout, under the pool's lock.
    };

    explicit Hits(PoolParts& parts) noexcept
        : mParts{parts}
    {
    }

    [[nodiscard, gnu::always_inline]] Result allocate(
        Timeline::LaneKey key, std::size_t bytes, ArenaId arena, FrameworkNote note)
    {
        auto const label = currentTagLabel();
        auto* const group
            = bytes - 1 < kLargestBlock && !FreeSpace::isHidden(arena) ? getLanes().lockForHit(key) : nullptr;
        if (group == nullptr) [[unlikely]]
        {
            return {};
        }
        std::unique_lock guard{group->meter.lock, std::adopt_lock};
        auto* const lane = label.tag == 0 || admits(label, arena) ? group->findForHit(arena) : nullptr;
        Block const block{
            lane != nullptr ? lane->take(roundUp(bytes, kBlockAlignment)) : 0, bytes, false, label.tag, note};
        if (block.begin == 0) [[unlikely]]
        {
            return {};
        }
        auto* const region = mParts.pages.findRegionQuickly(block.begin);
        if (region == nullptr || (label.tag != 0 && !accountOf(label.tag)->tryAdd(block.getTally()))) [[unlikely]]
        {
            lane->give(block.range());
            return {};
        }
        region->blocks.set(block);
        bool const isPollDue = ++group->hits % GrowthPolicy::kAllocationsBetweenPolls == 0 && mParts.growth.isPolling();
        if (group->meter.add(block)) [[unlikely]]
        {
            guard.unlock();
            mParts.accounts.reconcile(group->meter);
        }
        return {block.begin, arena, isPollDue};
    }

    //! The region for `free`, or null if that cannot be a hit. The block's record is fetched from memory meanwhile.
    [[nodiscard]] Region* prepareFree(Address address) const noexcept
    {
        auto* const region = mParts.pages.findRegionQuickly(address);
        if (region != nullptr)
        {
            region->blocks.prefetch(address);
        }
        return region;
    }

    [[nodiscard, gnu::always_inline]] Result free(Timeline::LaneKey key, Region& region, Address address)
    {
        auto* const group = getLanes().lockForHit(key);
        if (group == nullptr) [[unlikely]]
        {
            return {};
        }
        std::unique_lock guard{group->meter.lock, std::adopt_lock};
        auto const block = region.blocks.at(address);
        auto const& zone = *region.zone;
        auto* const lane = group->findForHit(zone.arena);
        if (block.bytes == 0 || block.hasUses || zone.isAsleep || lane == nullptr) [[unlikely]]
        {
            return {};
        }
        region.blocks.erase(address);
        if (block.tag != 0)
        {
            accountOf(block.tag)->remove(block.getTally());
        }
        bool const needsReconciling = group->meter.remove(block, false);
        getLanes().markStocked(*group);
        lane->give(block.range());
        Result result{address, zone.arena, lane->isEventDue()};
        if (needsReconciling) [[unlikely]]
        {
            guard.unlock();
            result.needsUpkeep |= mParts.accounts.reconcile(group->meter);
        }
        return result;
    }

private:
    [[nodiscard]] LaneTable& getLanes() noexcept
    {
        return mParts.freeSpace.getLanes();
    }

    [[nodiscard]] TagAccount* accountOf(TagId tag) noexcept
    {
        return mParts.accounts.getTags().find(tag);
    }

    //! Changes `arena` to the tag's own if it has to.
    [[nodiscard]] bool admits(Label label, ArenaId& arena) noexcept
    {
        auto const* const account = accountOf(label.tag);
        if (account == nullptr || mParts.device < 0 || !account->tag->isSleepable.load(std::memory_order_relaxed))
        {
            return account != nullptr;
        }
        auto const own = mParts.freeSpace.findTagArena(label.tag);
        arena = arena == ArenaId::kDEFAULT ? own : arena;
        return own != ArenaId::kDEFAULT && !account->tag->isAsleep.load(std::memory_order_relaxed);
    }

    PoolParts& mParts;
};

} // namespace tensorhold::detail::pool
