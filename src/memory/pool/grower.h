#pragma once

#include "memory/pool/trimmer.h"

namespace tensorhold::detail::pool
{

//! One allocation that its lane could not serve.
struct Miss
{
    Lane& lane;
    Zone& zone;
    std::size_t size;
    DeviceFences deviceFences;
    std::size_t ceiling; //!< The most to reserve: the limit, or less once the device has refused a page.
};

//! Backs a miss with pages: moved, brought back to an alias, or new. The caller has the pool's lock.
//! Invariant: only free pages move, so the address of live data never changes.
class Grower
{
public:
    Grower(PoolParts& parts, Trimmer& trimmer)
        : mParts{parts}
        , mTrimmer{trimmer}
    {
    }

    // Each of these returns the block, or 0 where its means do not suffice.

    //! From the idle memory of the miss's own zone.
    [[nodiscard]] Address takeIdle(Miss& miss);
    //! From new pages, if the growth policy has headroom for them.
    [[nodiscard]] Address growWithinHeadroom(Miss& miss);
    //! From any spare pages, and new ones up to the miss's ceiling.
    [[nodiscard]] Address grow(Miss& miss);

    //! True if so much has been freed that resetLayout is due.
    [[nodiscard]] bool isLayoutResetDue() const noexcept
    {
        return mParts.accounts.getUsedBytes() < mResetLayoutBelow;
    }

    //! Moves the lane's free pages back to their home addresses. The workload's next step then finds the layout that
    //! the last one found, makes the same moves, and has aliases for them, so that they cost no driver call.
    void resetLayout(Lane& lane);

private:
    [[nodiscard]] Address growByMapping(Miss& miss);
    //! For a device without virtual memory.
    [[nodiscard]] Address growByAllocating(Miss& miss);
    //! Drops from `spares` the pages that are much larger than the zone, since the block would pin all of one. At the
    //! limit it releases idle ones to make room for smaller pages, and keeps the busy ones only if that is not enough.
    void avoidOversizedPages(Miss const& miss, std::vector<SparePage>& spares);
    //! Notes what the zone needs, and may drop from `spares` the pages of other zones that would take it past that.
    void rationOthersPages(Miss const& miss, std::vector<SparePage>& spares);
    [[nodiscard]] Address carryOut(Miss& miss, std::vector<SparePage> const& spares, Budget const& budget);
    void placePages(Lane& lane, Zone& zone, std::span<Placement> placements, std::vector<SparePage> const& spares);
    void addRegion(Zone& zone, std::size_t size);
    [[nodiscard]] bool isNearCeiling(Miss const& miss) const noexcept;
    [[nodiscard]] Budget budgetFor(Miss const& miss) const;

    PoolParts& mParts;
    std::size_t mResetLayoutBelow{};  //!< In used bytes: half the use at which pages last left their homes.
    std::uint64_t mLastLayoutReset{}; //!< The count of allocations at that time.
    Trimmer& mTrimmer;
};

} // namespace tensorhold::detail::pool
