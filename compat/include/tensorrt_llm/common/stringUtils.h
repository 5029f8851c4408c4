#pragma once

#include "tensorhold/core/stringUtils.h"

namespace tensorrt_llm::common
{
using tensorhold::common::arr2str;
using tensorhold::common::fmtstr;
using tensorhold::common::vec2str;
} // namespace tensorrt_llm::common
