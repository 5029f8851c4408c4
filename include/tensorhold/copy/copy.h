#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/tensor/tensorRef.h"

#include <concepts>
#include <cstdint>

//! \file
//! Each function here acts in the order of `stream`, and checks its arguments before any byte moves.
//!
//! On return a pageable source may be reused and a pageable destination is complete. Work on other memory may still be
//! queued; memory of Tensorhold's may be freed meanwhile. A null stream is the default stream of the current device.

namespace tensorhold
{

//! Whether a copy may change the type of the elements.
enum class Conversion : std::uint8_t
{
    kNONE,   //!< The types must be equal.
    kALLOWED //!< Among f64, f32, f16, bf16 and FP8 (E4M3, E5M2), or among the integer types.
};

//! Copies between tensors of one shape, with any strides and in any memory. They may overlap each other, but the
//! destination may not overlap itself.
TENSORHOLD_API void copy(TensorRef const& source, TensorRef const& destination, StreamRef stream = {},
    Conversion conversion = Conversion::kNONE);

namespace detail
{
TENSORHOLD_API void fill(TensorRef const& destination, double value, StreamRef stream);
TENSORHOLD_API void fill(TensorRef const& destination, std::int64_t value, StreamRef stream);
TENSORHOLD_API void fill(TensorRef const& destination, std::uint64_t value, StreamRef stream);
} // namespace detail

//! Sets each element to `value`. A floating type rounds it as `copy` would. An integer type or `bool` must hold it
//! exactly, and any other type takes only 0, if it has one.
template <typename Value>
requires std::integral<Value> || std::floating_point<Value>

void fill(TensorRef const& destination, Value value, StreamRef stream = {})
{
    using Integer = std::conditional_t<std::signed_integral<Value>, std::int64_t, std::uint64_t>;
    detail::fill(
        destination, static_cast<std::conditional_t<std::floating_point<Value>, double, Integer>>(value), stream);
}

//! Loads the copy kernels on a device. The first strided copy, conversion or fill there does so otherwise, and the
//! driver may then wait for the device's running kernels.
TENSORHOLD_API void loadCopyKernels(int device);

} // namespace tensorhold
