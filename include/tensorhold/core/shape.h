#pragma once

#include "tensorhold/detail/core/besideTensorRt.h"
#include "tensorhold/detail/core/export.h"

#include <cstdint>
#include <iosfwd>

namespace tensorhold
{

#ifndef TENSORHOLD_BESIDE_TENSORRT
//! A rank and its extents, laid out like TensorRT's: `Dims{3, 16, 8, 4}` is the shape (16, 8, 4). A negative rank
//! means "invalid". ITensor has the functions that work on shapes.
struct Dims
{
    static constexpr std::int32_t MAX_DIMS = 8; // NOLINT(readability-identifier-naming)

    std::int32_t nbDims;
    std::int64_t d[MAX_DIMS]; // NOLINT(modernize-avoid-c-arrays)
};
#endif

//! The extents or the strides of a tensor.
using Shape = Dims;

//! Writes `(2, 3, 4)`, `()`, or `invalid` for a rank outside 0 to 8.
TENSORHOLD_API std::ostream& operator<<(std::ostream& stream, Shape const& shape);

} // namespace tensorhold
