#pragma once

#include "tensorhold/runtime/bufferManager.h"
#include "tensorrt_llm/runtime/cudaStream.h"
#include "tensorrt_llm/runtime/iTensor.h"

#include <optional>

namespace tensorrt_llm::runtime
{
using tensorhold::BufferManager;
} // namespace tensorrt_llm::runtime
