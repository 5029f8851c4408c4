#pragma once

#include "tensorhold/interop/torchUtils.h"
#include "tensorrt_llm/runtime/cudaStream.h"
#include "tensorrt_llm/runtime/iTensor.h"

namespace tensorrt_llm::runtime
{
using tensorhold::TorchUtils;
} // namespace tensorrt_llm::runtime
