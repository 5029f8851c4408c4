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

    //! The same, but ranges that begin below `from`, which is not 0, come last.
    [[nodiscard]] Address take(std::size_t size, Address from) noexcept;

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

    //! Visits the same ranges for as long as `visit` returns true, and returns false if it has not. It starts with the
    //! first that begins at or above `from`, and comes to the lower ones last.
    template <typename Visit>
    bool forEach(std::size_t leastSize, Visit visit, Address from = 0) const
    {
        auto const first = leafOf(from);
        for (std::size_t step = 0; step <= mLeaves.size(); ++step)
        {
            auto const index = (first + step) % mLeaves.size();
            auto const goesOn = [&](Range range)
            {
                // The first leaf has two turns: for its ranges from `from` on, and at the end for those below.
                bool const isItsTurn = index != first || (range.begin >= from) == (step == 0);
                return range.size() < leastSize || !isItsTurn || visit(range);
            };
            auto const& leaf = *mLeaves[index];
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

    //! True with some hundreds of ranges, or more.
    [[nodiscard]] bool isCrowded() const noexcept
    {
        return mLeaves.size() > 4;
    }

    [[nodiscard]] bool empty() const noexcept
    {
        return mLeaves.front()->count == 0;
    }

    void validate() const;

private:
    struct Leaf
    {
        static constexpr std::size_t kCapacity = 64;
        static constexpr Range kUnused{kAllAddresses.end, kAllAddresses.end}; //!< In each place from `count` on.

        Leaf() noexcept;

        std::size_t count{};
        std::array<Range, kCapacity> ranges;

        //! The position of the first range that begins above `address`.
        [[nodiscard]] std::size_t upperBound(Address address) const noexcept;
    };

    [[nodiscard]] Address takeFrom(std::size_t leaf, std::size_t size) noexcept;
    //! Among the leaf's ranges from `position` on.
    [[nodiscard]] Address takeFirstFit(std::size_t leaf, std::size_t position, std::size_t size) noexcept;
    //! The last leaf whose first range begins at or below `address`, or else the first leaf.
    [[nodiscard]] std::size_t leafOf(Address address) const noexcept;
    void insert(std::size_t leaf, std::size_t position, Range range);
    void erase(std::size_t leaf, std::size_t position) noexcept;

    std::vector<std::unique_ptr<Leaf>> mLeaves;
    MaxTree mBounds; //!< One for each leaf.
};

} // namespace tensorhold
