#pragma once

#include "tensorhold/memory/cudaMemPool.h"
#include "tensorrt_llm/common/cudaUtils.h"
#include "tensorrt_llm/runtime/common.h"

namespace tensorrt_llm::runtime
{
using tensorhold::CudaMemPool;
} // namespace tensorrt_llm::runtime
