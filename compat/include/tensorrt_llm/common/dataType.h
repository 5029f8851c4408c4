#pragma once

#include "tensorhold/core/dataType.h"
#include "tensorrt_llm/common/tllmDataType.h"
#include "tensorrt_llm/common/tllmException.h"

namespace tensorrt_llm::common
{
using tensorhold::common::getDTypeSize;
using tensorhold::common::getDTypeSizeInBits;
using tensorhold::common::getDtypeString;
} // namespace tensorrt_llm::common
