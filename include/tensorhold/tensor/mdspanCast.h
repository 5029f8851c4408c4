#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/tensor/iTensor.h"

#include <cuda/std/array>
#include <cuda/std/mdspan>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

namespace tensorhold
{
namespace detail
{

template <std::size_t kRank, typename T>
cuda::std::mdspan<T, cuda::std::dextents<std::int64_t, kRank>> makeMdspan(T* data, Shape const& shape)
{
    static_assert(kRank >= 1 && kRank <= Shape::MAX_DIMS, "A tensor with elements has 1 to 8 axes");
    if (shape.nbDims != static_cast<std::int32_t>(kRank))
    {
        throw Error{"mdspanCast: shape " + ITensor::toString(shape) + " does not have rank " + std::to_string(kRank)};
    }
    cuda::std::array<std::int64_t, kRank> extents{};
    std::copy_n(shape.d, kRank, extents.begin());
    return {data, cuda::std::dextents<std::int64_t, kRank>{extents}};
}

} // namespace detail

//! The tensor as a row-major `cuda::std::mdspan`, to pass to a kernel by value. It owns nothing and does not follow a
//! reshape. Throws `std::bad_cast` for the wrong element type and Error for the wrong rank.
template <typename T, std::size_t kRank>
[[nodiscard]] auto mdspanCast(ITensor& tensor)
{
    return detail::makeMdspan<kRank>(bufferCast<T>(tensor), tensor.getShape());
}

template <typename T, std::size_t kRank>
[[nodiscard]] auto mdspanCast(ITensor const& tensor)
{
    return detail::makeMdspan<kRank>(bufferCast<T>(tensor), tensor.getShape());
}

} // namespace tensorhold
