#pragma once

#include "tensorhold/device/cudaStream.h"
#include "tensorrt_llm/runtime/cudaEvent.h"

namespace tensorrt_llm::runtime
{
using tensorhold::CudaStream;
} // namespace tensorrt_llm::runtime
