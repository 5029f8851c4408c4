#pragma once

#include "tensorhold/memory/memoryCounters.h"
#include "tensorrt_llm/runtime/iBuffer.h"

namespace tensorrt_llm::runtime
{
using tensorhold::MemoryCounters;
} // namespace tensorrt_llm::runtime
