#pragma once

#include "memory/pool/reclaimer.h"

namespace tensorhold::detail::pool
{

//! The slow path's way to make blocks live, note their uses, and take them back. The caller has the pool's lock.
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

    //! One try at any allocation. 0 if the host has to wait and try again.
    [[nodiscard]] Address allocate(std::size_t bytes, std::size_t alignment, Timeline const& timeline, ArenaId arena,
        FrameworkNote note, HostWait& wait);

    //! Any free. Without a timeline, the block waits for all work on `device`. Throws Error unless a block is there.
    void free(Address address, Timeline const* timeline, int device);

    //! What a lane needs now and then at an allocation, and after a free. Only during a call that named its stream.
    void tendAtAllocation(Lane& lane);
    void tendAfterFree(Lane& lane);

    //! The address under which the uses of the block or reservation at `address` are kept, or 0 if there is none.
    [[nodiscard]] Address findOwner(Address address) const;

    //! `owner` is a result of findOwner.
    void addUse(Address owner, Use use);

private:
    //! Keeps `size` bytes at the first multiple of `alignment` in `taken`, and gives the rest back to the lane.
    [[nodiscard]] static Address cutPadding(Lane& lane, Range taken, std::size_t size, std::size_t alignment);

    PoolParts& mParts;
    Grower& mGrower;
    Reclaimer& mReclaimer;
    std::uint32_t mAllocations{};
};

} // namespace tensorhold::detail::pool
