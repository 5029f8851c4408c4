#pragma once

#include "tensorhold/tensor/bufferCast.h"
#include "tensorhold/tensor/iBuffer.h"
#include "tensorrt_llm/common/cudaUtils.h"
#include "tensorrt_llm/common/dataType.h"
#include "tensorrt_llm/runtime/common.h"

namespace tensorrt_llm::runtime
{
using tensorhold::bufferCast;
using tensorhold::bufferCastOrNull;
using tensorhold::BufferDataType;
using tensorhold::BufferRange;
using tensorhold::constPointerCast;
using tensorhold::DataTypeTraits;
using tensorhold::IBuffer;
using tensorhold::MemoryType;
using tensorhold::MemoryTypeString;
using tensorhold::PointerElementType;
using tensorhold::TRTDataType;
using tensorhold::operator<<;
} // namespace tensorrt_llm::runtime
