#pragma once

#include "tensorhold/detail/core/export.h"

#include <cstddef>

namespace tensorhold
{

//! The most threads, the caller's included, that work on one host copy or pinning. By default `TENSORHOLD_THREADS`, or
//! else the cores that the process's affinity and CPU quota allow, up to 16.
[[nodiscard]] TENSORHOLD_API std::size_t getThreadLimit();

//! 0 restores the default. Throws Error above 256.
TENSORHOLD_API void setThreadLimit(std::size_t threads);

} // namespace tensorhold
