#pragma once

#include "core/fail.h"
#include "core/range.h"

namespace tensorhold
{

//! For the validate functions: throws Error, naming the invariant, unless it holds.
inline void require(bool holds, char const* invariant, Address where = 0)
{
    if (!holds)
    {
        fail("validate: this does not hold at {:#x}: {}", where, invariant);
    }
}

//! Returns the union of `ranges`, which must not overlap.
inline std::vector<Range> requireDisjoint(std::vector<Range> ranges, char const* invariant)
{
    auto joined = joinAdjacent(std::move(ranges));
    for (std::size_t index = 1; index < joined.size(); ++index)
    {
        require(joined[index - 1].end < joined[index].begin, invariant, joined[index].begin);
    }
    return joined;
}

} // namespace tensorhold
