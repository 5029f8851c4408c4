#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/memory/pointerInfo.h"
#include "tensorhold/tensor/iTensor.h"

#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

//! \file
//! The PyTorch bridge is all in headers, since it must be compiled against the PyTorch that it runs with.

namespace tensorhold
{

//! Converts shapes, types, devices and streams to and from PyTorch's.
class TorchUtils
{
public:
    using SizeType32 = std::int64_t;

    TorchUtils() = delete;

    //! Throws Error unless the rank is 0 to 8.
    [[nodiscard]] static std::vector<SizeType32> shape(ITensor::Shape const& dims)
    {
        if (dims.nbDims < 0 || dims.nbDims > Shape::MAX_DIMS)
        {
            throw Error{c10::str("TorchUtils::shape: rank ", dims.nbDims, " is outside 0 to 8")};
        }
        return {dims.d, dims.d + dims.nbDims};
    }

    //! Throws Error for more than 8 axes.
    [[nodiscard]] static ITensor::Shape shape(at::IntArrayRef const& sizes)
    {
        if (std::cmp_greater(sizes.size(), Shape::MAX_DIMS))
        {
            throw Error{c10::str("TorchUtils::shape: ", sizes, " has ", sizes.size(), " axes, and the limit is 8")};
        }
        Shape dims{static_cast<std::int32_t>(sizes.size()), {}};
        std::copy(sizes.begin(), sizes.end(), dims.d);
        return dims;
    }

    [[nodiscard]] static std::vector<SizeType32> makeShape(std::initializer_list<ITensor::DimType64> extents)
    {
        return shape(ITensor::makeShape(extents));
    }

    //! The owning GPU for device and managed memory, else the CPU.
    [[nodiscard]] static at::Device device(void const* address)
    {
        auto const info = getPointerInfo(address);
        return {deviceType(info.type), static_cast<at::DeviceIndex>(info.device)};
    }

    [[nodiscard]] static constexpr at::DeviceType deviceType(MemoryType type) noexcept
    {
        return type == MemoryType::kGPU || type == MemoryType::kUVM ? at::kCUDA : at::kCPU;
    }

    //! kFP4 gives a type that holds two elements. Throws Error if PyTorch lacks the type.
    [[nodiscard]] static constexpr at::ScalarType dataType(DataType type)
    {
        for (auto const& [ours, theirs] : kTypes)
        {
            if (ours == type)
            {
                return theirs;
            }
        }
        throw Error{c10::str("TorchUtils::dataType: PyTorch has no type like ", getDataTypeInfo(type).name)};
    }

    //! Throws Error if Tensorhold lacks the type.
    [[nodiscard]] static constexpr DataType dataType(at::ScalarType type)
    {
        for (auto const& [ours, theirs] : kTypes)
        {
            if (theirs == type)
            {
                return ours;
            }
        }
        throw Error{c10::str("TorchUtils::dataType: Tensorhold has no type like PyTorch's ", type)};
    }

    //! Borrows the stream.
    [[nodiscard]] static at::cuda::CUDAStream stream(CudaStream const& stream)
    {
        auto const index = static_cast<at::DeviceIndex>(stream.getDevice());
        // PyTorch would take the value of cudaStreamLegacy for the number of one of its own streams.
        return stream.get() == nullptr || stream.get() == cudaStreamLegacy
            ? at::cuda::getDefaultCUDAStream(index)
            : at::cuda::getStreamFromExternal(stream.get(), index);
    }

private:
    //! The first match counts. PyTorch's Int4 is absent because it takes a byte for each element.
    static constexpr auto kTypes = std::to_array<std::pair<DataType, at::ScalarType>>({
        {DataType::kFLOAT, at::ScalarType::Float},
        {DataType::kHALF, at::ScalarType::Half},
        {DataType::kINT8, at::ScalarType::Char},
        {DataType::kINT32, at::ScalarType::Int},
        {DataType::kBOOL, at::ScalarType::Bool},
        {DataType::kUINT8, at::ScalarType::Byte},
        {DataType::kFP8, at::ScalarType::Float8_e4m3fn},
        {DataType::kFP8, at::ScalarType::Bits8},
        {DataType::kBF16, at::ScalarType::BFloat16},
        {DataType::kINT64, at::ScalarType::Long},
        {DataType::kFP4, at::ScalarType::Float4_e2m1fn_x2},
        {DataType::kE8M0, at::ScalarType::Float8_e8m0fnu},
        {DataType::kDOUBLE, at::ScalarType::Double},
        {DataType::kINT16, at::ScalarType::Short},
        {DataType::kUINT16, at::ScalarType::UInt16},
        {DataType::kUINT32, at::ScalarType::UInt32},
        {DataType::kUINT64, at::ScalarType::UInt64},
        {DataType::kFP8_E5M2, at::ScalarType::Float8_e5m2},
        {DataType::kFP8_E4M3FNUZ, at::ScalarType::Float8_e4m3fnuz},
        {DataType::kFP8_E5M2FNUZ, at::ScalarType::Float8_e5m2fnuz},
        {DataType::kCOMPLEX64, at::ScalarType::ComplexFloat},
        {DataType::kCOMPLEX128, at::ScalarType::ComplexDouble},
    });
};

namespace detail
{

//! The sizes that PyTorch gives such a tensor: rank 0 is `(0)`, and FP4 is counted in pairs along the last axis.
[[nodiscard]] inline std::vector<std::int64_t> toTorchSizes(char const* operation, Shape const& shape, DataType type)
{
    checkVolume(operation, shape);
    auto sizes = shape.nbDims == 0 ? std::vector<std::int64_t>{0} : TorchUtils::shape(shape);
    if (type == DataType::kFP4)
    {
        if (sizes.back() % 2 != 0)
        {
            throw Error{c10::str(operation, ": PyTorch holds fp4 in pairs, but the last extent of ", shape, " is odd")};
        }
        sizes.back() /= 2;
    }
    return sizes;
}

} // namespace detail

} // namespace tensorhold
