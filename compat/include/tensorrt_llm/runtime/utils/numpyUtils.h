#pragma once

#include "tensorhold/io/npy.h"
#include "tensorrt_llm/runtime/bufferManager.h"

namespace tensorrt_llm::runtime::utils
{
using tensorhold::loadNpy;
using tensorhold::saveNpy;
} // namespace tensorrt_llm::runtime::utils
