#pragma once

#include "tensorhold/tensor/tensorRef.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

// The shapes of the naive models.

namespace tensorhold::test
{

using Extents = std::vector<std::int64_t>;

inline Shape toShape(Extents const& extents)
{
    Shape shape{static_cast<std::int32_t>(extents.size()), {}};
    std::ranges::copy(extents, shape.d);
    return shape;
}

inline std::int64_t product(Extents const& extents, std::size_t first = 0)
{
    return std::accumulate(
        extents.begin() + static_cast<std::ptrdiff_t>(first), extents.end(), std::int64_t{1}, std::multiplies{});
}

} // namespace tensorhold::test
