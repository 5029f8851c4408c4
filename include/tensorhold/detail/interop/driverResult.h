#pragma once

#include "tensorhold/detail/core/export.h"

#include <cstddef>

namespace tensorhold::detail
{

//! Throws OutOfMemory or Error unless `result`, the CUresult of the caller's own `call`, is CUDA_SUCCESS. It gives the
//! driver's description of the failure without the caller linking the driver.
TENSORHOLD_API void checkDriverResult(int result, char const* call, char const* file, std::size_t line);

} // namespace tensorhold::detail
