#pragma once

#include "tensorhold/interop/torch.h"
#include "tensorrt_llm/runtime/torchUtils.h"

namespace tensorrt_llm::runtime
{
using tensorhold::Torch;
} // namespace tensorrt_llm::runtime
