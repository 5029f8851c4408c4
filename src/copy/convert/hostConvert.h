#pragma once

#include "tensorhold/core/dataType.h"

#include <cstddef>

namespace tensorhold
{

//! True if both types are among f64, f32, f16, bf16, E4M3 and E5M2, or both are integer types of whole bytes.
[[nodiscard]] bool canConvert(DataType from, DataType to) noexcept;

//! Converts `count` adjacent elements, which need no alignment, on the calling thread. The types differ and satisfy
//! canConvert, and the ranges do not overlap. `bypassCache` suits a destination that will not stay in the cache anyway.
void convertOnHost(DataType from, void const* source, DataType to, void* destination, std::size_t count,
    bool bypassCache = false) noexcept;

//! What convertOnHost does on a processor without AVX2 and F16C.
void convertPortably(DataType from, void const* source, DataType to, void* destination, std::size_t count) noexcept;

} // namespace tensorhold
