#pragma once

#include "tensorhold/tensor/bufferView.h"
#include "tensorrt_llm/runtime/iBuffer.h"

namespace tensorrt_llm::runtime
{
using tensorhold::BufferView;
} // namespace tensorrt_llm::runtime
