#pragma once

#include "tensorhold/core/types.h"
#include "tensorrt_llm/common/tllmDataType.h"

namespace tensorrt_llm::runtime
{
using tensorhold::SizeType32;
using tensorhold::StringPtrMap;
using tensorhold::TokenIdType;
} // namespace tensorrt_llm::runtime

// Declared so that a program may name it in an alias or a using-directive.
namespace tensorrt_llm::runtime::utils
{
}
