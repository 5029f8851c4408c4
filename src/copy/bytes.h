#pragma once

#include "tensorhold/core/memoryType.h"
#include "tensorhold/device/cudaStream.h"

#include <cstddef>
#include <cstdint>

// Both functions queue their work on `stream` if GPU memory takes part, and tell the memory's owner so. Otherwise they
// act at once, after the stream's earlier work if managed memory takes part, and `stream` may be null.

namespace tensorhold
{

//! As memmove. Pageable memory is finished with on return.
void copyBytes(void const* source, MemoryType sourceType, void* destination, MemoryType destinationType,
    std::size_t bytes, CudaStream const* stream);

void fillBytes(void* destination, MemoryType type, std::uint8_t value, std::size_t bytes, CudaStream const* stream);

} // namespace tensorhold
