#pragma once

#include "tensorhold/tensor/tensorView.h"
#include "tensorrt_llm/runtime/bufferView.h"
#include "tensorrt_llm/runtime/iTensor.h"

namespace tensorrt_llm::runtime
{
using tensorhold::TensorView;
} // namespace tensorrt_llm::runtime
