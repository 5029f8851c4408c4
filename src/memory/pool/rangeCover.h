#pragma once

#include "core/range.h"

#include <span>
#include <vector>

namespace tensorhold::detail::pool
{

//! A superset of the ranges added to it. A loose cover stays within a few ranges by closing its narrowest gap, so
//! that adding to it is nearly always one comparison and no change.
class RangeCover
{
public:
    explicit RangeCover(bool exact = false);

    void add(Range range)
    {
        if (!mLastUsed.contains(range))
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
        mLastUsed = {};
    }

private:
    static constexpr std::size_t kLooseRanges = 4;

    void extend(Range range);

    Range mLastUsed; //!< Lies within one of mRanges.
    std::vector<Range> mRanges;
    bool mExact;
};

} // namespace tensorhold::detail::pool
