#pragma once

#include "tensorhold/tensor/iTensor.h"
#include "tensorrt_llm/runtime/iBuffer.h"

namespace tensorrt_llm::runtime
{
using tensorhold::ITensor;
using tensorhold::operator<<;
} // namespace tensorrt_llm::runtime
