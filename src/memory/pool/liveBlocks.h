#pragma once

#include "memory/pool/reclaimer.h"

namespace tensorhold::detail::pool
{

//! Makes blocks live, notes their uses, and takes them back. The caller has the pool's lock.
//! Invariant: a block is in its region's table exactly while the accounts have it, and is marked there if it has uses.
class LiveBlocks
{
public:
    LiveBlocks(PoolParts& parts, Grower& grower, Reclaimer& reclaimer)
        : mParts{parts}
        , mGrower{grower}
        , mReclaimer{reclaimer}
    {
    }

    // The steps of a hit.

    void add(Block block) noexcept
    {
        mParts.pages.regionOf(block.begin)->blocks.set(block);
        mParts.accounts.addBlock(block);
    }

    void remove(Region& region, Block block) noexcept
    {
        region.blocks.erase(block.begin);
        mParts.accounts.removeBlock(block, region.zone->isAsleep);
    }

    void returnTo(Lane& lane, Block block)
    {
        lane.give(block.range());
        if (mGrower.isLayoutResetDue()) [[unlikely]]
        {
            mGrower.resetLayout(lane);
        }
    }

    //! One try at any allocation. 0 if the host has to wait and try again.
    [[nodiscard]] Address allocate(std::size_t bytes, Timeline const& timeline, ArenaId arena, HostWait& wait);

    //! Any free. Without a timeline, the block waits for all work on `device`. Throws Error unless a block is there.
    void free(Address address, Timeline const* timeline, int device);

    //! The address under which the uses of the block or reservation at `address` are kept, or 0 if there is none.
    [[nodiscard]] Address findOwner(Address address) const;

    //! `owner` is a result of findOwner.
    void addUse(Address owner, Use use);

private:
    PoolParts& mParts;
    Grower& mGrower;
    Reclaimer& mReclaimer;
};

} // namespace tensorhold::detail::pool
