#pragma once

#include "copy/place.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/device/cudaStream.h"

namespace tensorhold
{

inline constexpr std::size_t kLargestSmallCopy = 8 * kMiB;

//! The common case of `copy`, with no plan: a few bytes to or from the stream's own device, outside a capture.
//! Returns false, having done nothing, for any other.
//!
//! It takes the caller's word for what is GPU and pinned memory, since no kernel runs and the driver checks anyway.
[[nodiscard]] bool trySmallCopy(
    void const* source, Place from, void* destination, Place to, std::size_t bytes, StreamRef stream);

} // namespace tensorhold
