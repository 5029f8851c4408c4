#pragma once

#include "tensorhold/core/shape.h"

#include <cstddef>
#include <cstdint>

namespace tensorhold
{

struct ExtentProduct
{
    std::size_t volume;
    std::size_t rowSize; //!< The product without axis 0.
    bool isSound;        //!< The rank is 1 to 8, no extent is negative and nothing overflowed. Else ignore the rest.
};

//! One pass over an ordinary shape. Callers leave the others to a slow path, which can say what is wrong.
inline ExtentProduct multiplyQuickly(Shape const& shape) noexcept
{
    if (shape.nbDims < 1 || shape.nbDims > Shape::MAX_DIMS) [[unlikely]]
    {
        return {};
    }
    std::int64_t rowSize = 1;
    for (std::int32_t axis = 1; axis < shape.nbDims; ++axis)
    {
        if (shape.d[axis] < 0 || __builtin_mul_overflow(rowSize, shape.d[axis], &rowSize)) [[unlikely]]
        {
            return {};
        }
    }
    std::int64_t volume{};
    bool const isSound = shape.d[0] >= 0 && !__builtin_mul_overflow(rowSize, shape.d[0], &volume);
    return {static_cast<std::size_t>(volume), static_cast<std::size_t>(rowSize), isSound};
}

} // namespace tensorhold
