#pragma once

#include "core/maxTree.h"
#include "core/range.h"

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

namespace tensorhold
{

//! A set of free addresses that hands out the lowest range that fits. Never touches the memory. Not thread-safe.
//!
//! The ranges lie in address order in short arrays. A workload rarely has more than one array's worth, so a call is a
//! scan of a few cache lines. Where there are more, a tree of their largest ranges leads to the one to scan.
//! Invariants: no two ranges overlap or touch; only a sole leaf is empty; a leaf's bound is at least its largest range.
class RangeAllocator
{
public:
    RangeAllocator();

    //! The front of the lowest range of at least `size` bytes, or 0. `size` is not 0.
    [[nodiscard]] Address take(std::size_t size) noexcept
    {
        // A bound may be too high. takeFrom then lowers it.
        while (mBounds.getLargest() >= size)
        {
            if (auto const address = takeFrom(mBounds.findFirst(size), size))
            {
                return address;
            }
        }
        return 0;
    }

    //! Adds `range`, no part of which is in the set.
    void give(Range range);

    //! Removes `range`, which lies wholly within the set.
    void cut(Range range);

    //! Moves everything in `other` here, in time linear in the smaller of the two.
    void absorb(RangeAllocator& other);

    //! The range that contains `address`, or an empty one.
    [[nodiscard]] Range find(Address address) const noexcept;

    [[nodiscard]] bool contains(Range range) const noexcept
    {
        return find(range.begin).contains(range);
    }

    //! The ranges of at least `leastSize` bytes, in address order.
    [[nodiscard]] std::vector<Range> list(std::size_t leastSize = 1) const;

    //! Visits the same ranges for as long as `visit` returns true, and returns false if it has not.
    template <typename Visit>
    bool forEach(std::size_t leastSize, Visit visit) const
    {
        for (std::size_t index = 0; index < mLeaves.size(); ++index)
        {
            auto const& leaf = *mLeaves[index];
            auto const goesOn = [&](Range range) { return range.size() < leastSize || visit(range); };
            if (mBounds[index] >= leastSize
                && !std::all_of(leaf.ranges.data(), leaf.ranges.data() + leaf.count, goesOn))
            {
                return false;
            }
        }
        return true;
    }

    //! The ranges that overlap `range`, whole and in address order.
    [[nodiscard]] std::vector<Range> listOverlapping(Range range) const;

    [[nodiscard]] bool empty() const noexcept
    {
        return mLeaves.front()->count == 0;
    }

    void validate() const;

private:
    struct Leaf
    {
        static constexpr std::size_t kCapacity = 64;

        std::size_t count{};
        std::array<Range, kCapacity> ranges;

        //! The position of the first range that begins above `address`.
        [[nodiscard]] std::size_t upperBound(Address address) const noexcept;
    };

    [[nodiscard]] Address takeFrom(std::size_t leaf, std::size_t size) noexcept;
    //! The last leaf whose first range begins at or below `address`, or else the first leaf.
    [[nodiscard]] std::size_t leafOf(Address address) const noexcept;
    void insert(std::size_t leaf, std::size_t position, Range range);
    void erase(std::size_t leaf, std::size_t position) noexcept;

    std::vector<std::unique_ptr<Leaf>> mLeaves;
    MaxTree mBounds; //!< One for each leaf.
};

} // namespace tensorhold
