#pragma once

#include "memory/pool/poolParts.h"

namespace tensorhold::detail::pool
{

//! Puts pages at the addresses that a plan gives them, and back at their homes. The caller has the pool's lock.
//! Invariant: while the driver works on a page, no hit can take it; after a failure it is free where it was.
class PageMover
{
public:
    explicit PageMover(PoolParts& parts)
        : mParts{parts}
    {
    }

    //! Lets go of `guard`, the lane's lock, while the driver works. Afterwards `block` is the caller's, and the rest of
    //! the placed pages is the lane's. Each page that moves is in `spares`, at its spareIndex.
    void placePages(Lane& lane, std::unique_lock<SpinLock> guard, Zone& zone, std::span<Placement> placements,
        std::vector<SparePage> const& spares, Range block);

    //! Moves those of the lane's free pages whose homes are in `homes` there. False if some stay away: they are live,
    //! or asleep.
    bool bringPagesHome(Lane& lane, Range homes);

    //! Says that pages have left their homes while the pool used `usedBytes`.
    void noteDisplacement(std::size_t usedBytes);

    //! Once half of that has been freed, brings the lane's free pages home. The workload's next step then finds the
    //! layout that the last one found, makes the same moves, and has aliases for them, so that they cost no driver
    //! call.
    void resetLayoutIfDue(Lane& lane);

private:
    void setResetLayoutBelow(std::size_t usedBytes);

    PoolParts& mParts;
    std::size_t mResetLayoutBelow{};  //!< In used bytes.
    std::uint64_t mLastLayoutReset{}; //!< The count of allocations at that time.
};

} // namespace tensorhold::detail::pool
