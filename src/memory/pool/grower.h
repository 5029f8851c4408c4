#pragma once

#include "memory/pool/pageMover.h"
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
    Totals totals{};     //!< When it began.
    Effort effort{};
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

    [[nodiscard]] PageMover& getMover() noexcept
    {
        return mMover;
    }

private:
    //! With `mayMove` false, from new pages alone.
    [[nodiscard]] Address growByMapping(Miss& miss, Budget budget, bool mayMove);
    //! Once moves recur: in the zone's main region, from pages that have no home there yet, and from earned growth.
    [[nodiscard]] Address growMainRegion(Miss& miss);
    void noteMoves(Miss const& miss, Plan const& plan);
    void pollAliases(Miss& miss);
    //! For a device without virtual memory.
    [[nodiscard]] Address growByAllocating(Miss& miss);
    //! Drops from `spares` the pages that are much larger than the zone, since the block would pin all of one. At the
    //! limit it returns the idle ones to release, to make room for smaller pages, or keeps them all if there is none.
    [[nodiscard]] std::vector<SparePage> avoidOversizedPages(
        Miss const& miss, Budget const& budget, std::vector<SparePage>& spares);
    //! Notes what the zone needs, and may drop from `spares` the pages of other zones that would take it past that.
    void rationOthersPages(Miss const& miss, std::vector<SparePage>& spares);
    //! One with room for a block of `size` bytes.
    void addRegion(Zone& zone, std::size_t size);
    //! One of `wanted` bytes or, while addresses are scarce, a shorter one, down to `least`. Else throws OutOfMemory.
    Range addLongestRegion(Zone& zone, std::size_t least, std::size_t wanted);
    [[nodiscard]] bool isNearCeiling(Miss const& miss) const noexcept;
    [[nodiscard]] Budget budgetFor(Miss const& miss) const;

    PoolParts& mParts;
    PageMover mMover{mParts};
    Trimmer& mTrimmer;
};

} // namespace tensorhold::detail::pool
