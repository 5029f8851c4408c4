#pragma once

#include "tensorhold/core/dataType.h"
#include "tensorhold/core/shape.h"

namespace nvinfer1
{
using tensorhold::DataType;
using tensorhold::Dims;
} // namespace nvinfer1

namespace tensorrt_llm
{
using tensorhold::DataType;
using tensorhold::Dims;
} // namespace tensorrt_llm

namespace tensorrt_llm::common
{
using tensorhold::DataType;
using tensorhold::Dims;
} // namespace tensorrt_llm::common
