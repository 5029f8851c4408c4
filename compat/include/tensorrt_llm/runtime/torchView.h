#pragma once

#include "tensorhold/interop/torchView.h"
#include "tensorrt_llm/runtime/torchUtils.h"

namespace tensorrt_llm::runtime
{
using tensorhold::TorchView;
} // namespace tensorrt_llm::runtime
