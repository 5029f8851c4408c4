#pragma once

#include "memory/pool/range.h"

#include <span>
#include <vector>

namespace tensorhold::pool
{

//! A superset of the ranges added to it. A loose cover stays within a few ranges by closing its narrowest gap, so
//! that adding to it is nearly always one comparison of each and no change.
class RangeCover
{
public:
    explicit RangeCover(bool exact = false);

    void add(Range range)
    {
        bool covered = false;
        if (!mExact)
        {
            for (auto const known : mRanges)
            {
                covered |= static_cast<int>(known.begin <= range.begin) & static_cast<int>(range.end <= known.end);
            }
        }
        if (!covered)
        {
            extend(range);
        }
    }

    [[nodiscard]] bool overlaps(Range range) const noexcept;

    //! In address order and apart.
    [[nodiscard]] std::span<Range const> ranges() const noexcept
    {
        return mRanges;
    }

    [[nodiscard]] bool empty() const noexcept
    {
        return mRanges.empty();
    }

    void clear() noexcept
    {
        mRanges.clear();
    }

private:
    static constexpr std::size_t kLooseRanges = 4;

    void extend(Range range);

    std::vector<Range> mRanges;
    bool mExact;
};

} // namespace tensorhold::pool
