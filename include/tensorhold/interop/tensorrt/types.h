#pragma once

#include "tensorhold/core/dataType.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/shape.h"

#if !__has_include(<NvInferRuntimeBase.h>)
#error "tensorhold/interop/tensorrt.h needs the headers of TensorRT 10 or later on the include path"
#endif
#include <NvInferRuntime.h>

#include <algorithm>

static_assert(NV_TENSORRT_MAJOR >= 10, "Tensorhold needs TensorRT 10 or later");

//! \file
//! With the target tensorhold::compat these conversions are implicit.

namespace tensorhold::tensorrt
{

//! TensorRT's dimensions as a Shape.
[[nodiscard]] inline Shape toShape(nvinfer1::Dims const& dims) noexcept
{
    Shape shape{dims.nbDims, {}};
    std::copy_n(dims.d, std::clamp(dims.nbDims, 0, Shape::MAX_DIMS), shape.d);
    return shape;
}

//! A Shape as TensorRT's dimensions.
[[nodiscard]] inline nvinfer1::Dims toDims(Shape const& shape) noexcept
{
    nvinfer1::Dims dims{shape.nbDims, {}};
    std::copy_n(shape.d, std::clamp(shape.nbDims, 0, Shape::MAX_DIMS), dims.d);
    return dims;
}

//! TensorRT's element type as Tensorhold's.
[[nodiscard]] constexpr DataType toDataType(nvinfer1::DataType type) noexcept
{
    return static_cast<DataType>(static_cast<std::int32_t>(type));
}

//! Throws Error for a type that TensorRT lacks.
[[nodiscard]] inline nvinfer1::DataType toTensorRtType(DataType type)
{
    if (auto const number = static_cast<std::int32_t>(type); number < nvinfer1::EnumMax<nvinfer1::DataType>())
    {
        return static_cast<nvinfer1::DataType>(number);
    }
    throw Error{std::string{"toTensorRtType: this TensorRT has no type for "} + getDataTypeInfo(type).name};
}

} // namespace tensorhold::tensorrt
