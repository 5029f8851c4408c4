#pragma once

#include "tensorhold/core/error.h"
#include "tensorrt_llm/common/stringUtils.h"

namespace tensorrt_llm::common
{
using TllmException = tensorhold::Error;
} // namespace tensorrt_llm::common

//! Takes a printf format and its values, or a std::string.
#define TLLM_THROW(...) throw ::tensorhold::Error(__FILE__, __LINE__, ::tensorhold::common::fmtstr(__VA_ARGS__))
