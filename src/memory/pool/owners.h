#pragma once

#include "tensorhold/memory/devicePool.h"

// Which pools exist. Implemented in devicePool.cpp.

namespace tensorhold::pool
{

//! As DevicePool::owning, among the GPU pools that callers have built too. Valid while `address` is in use.
[[nodiscard]] DevicePool* ownerOf(void const* address);

//! True once DevicePool::forDevice has made the device's pool.
[[nodiscard]] bool hasProcessPool(int device) noexcept;

} // namespace tensorhold::pool
