#pragma once

#include "tensorhold/detail/core/export.h"

namespace tensorhold::common
{

//! The number of usable GPUs: 0 where there is no driver.
[[nodiscard]] TENSORHOLD_API int getDeviceCount();

//! The calling thread's current GPU; 0 for a thread that has chosen none. Throws Error where there is no GPU.
[[nodiscard]] TENSORHOLD_API int getDevice();

//! Makes `device` the calling thread's current GPU, as `cudaSetDevice` does.
TENSORHOLD_API void setDevice(int device);

} // namespace tensorhold::common
