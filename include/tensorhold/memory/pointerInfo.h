#pragma once

#include "tensorhold/core/memoryType.h"
#include "tensorhold/detail/core/export.h"

#include <cstddef>

namespace tensorhold
{

//! The kind of memory at an address, and its GPU.
struct PointerInfo
{
    MemoryType type;
    int device; //!< -1 for pageable and pinned memory.
};

//! Asks the driver what `address` points into; without a driver, everything is kCPU. Creates no context, and is
//! harmless to a capture in progress. In a forked child, and once the driver has shut down, it throws Error for an
//! address that the host cannot read.
[[nodiscard]] TENSORHOLD_API PointerInfo getPointerInfo(void const* address);

//! The same for a range, which is kPINNED only if one allocation or registration holds all of it.
[[nodiscard]] TENSORHOLD_API PointerInfo getPointerInfo(void const* address, std::size_t bytes);

} // namespace tensorhold
