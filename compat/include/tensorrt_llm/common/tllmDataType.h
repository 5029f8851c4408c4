#pragma once

#include "tensorhold/core/dataType.h"
#include "tensorhold/core/shape.h"

#ifndef TENSORHOLD_BESIDE_TENSORRT
namespace nvinfer1
{
using tensorhold::DataType;
using tensorhold::Dims;
using Dims64 = Dims;
} // namespace nvinfer1
#endif

namespace tensorrt_llm
{
using nvinfer1::DataType;
using nvinfer1::Dims;
} // namespace tensorrt_llm

namespace tensorrt_llm::common
{
using nvinfer1::DataType;
using nvinfer1::Dims;
} // namespace tensorrt_llm::common
