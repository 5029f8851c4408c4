#pragma once

#include "tensorhold/device/cudaEvent.h"
#include "tensorrt_llm/common/cudaUtils.h"
#include "tensorrt_llm/runtime/common.h"

namespace tensorrt_llm::runtime
{
using tensorhold::CudaEvent;
} // namespace tensorrt_llm::runtime
