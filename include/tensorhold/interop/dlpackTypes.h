#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/device/device.h"
#include "tensorhold/memory/pointerInfo.h"
#include "tensorhold/tensor/tensorRef.h"

// A copy that is included already, such as PyTorch's, serves too.
#ifndef DLPACK_MAJOR_VERSION
#include <dlpack/dlpack.h>
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>

//! \file
//! Translates between DLPack's descriptions and Tensorhold's. Nothing here owns memory.

static_assert(DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3, "Tensorhold needs DLPack 1.3 or a later 1.x");

namespace tensorhold
{

//! The version of DLPack that exported tensors state.
inline constexpr DLPackVersion kDLPackVersion{1, 3};

namespace detail
{

//! The width is that of the DataType. DLPack's 128-bit float is not `long double`.
inline constexpr std::array<std::pair<DataType, DLDataTypeCode>, 24> kDLPackCodes{{{DataType::kFLOAT, kDLFloat},
    {DataType::kHALF, kDLFloat}, {DataType::kBF16, kDLBfloat}, {DataType::kDOUBLE, kDLFloat},
    {DataType::kINT64, kDLInt}, {DataType::kINT32, kDLInt}, {DataType::kINT16, kDLInt}, {DataType::kINT8, kDLInt},
    {DataType::kINT4, kDLInt}, {DataType::kUINT8, kDLUInt}, {DataType::kUINT16, kDLUInt}, {DataType::kUINT32, kDLUInt},
    {DataType::kUINT64, kDLUInt}, {DataType::kBOOL, kDLBool}, {DataType::kFP8, kDLFloat8_e4m3fn},
    {DataType::kFP8_E5M2, kDLFloat8_e5m2}, {DataType::kFP8_E4M3FNUZ, kDLFloat8_e4m3fnuz},
    {DataType::kFP8_E5M2FNUZ, kDLFloat8_e5m2fnuz}, {DataType::kE8M0, kDLFloat8_e8m0fnu},
    {DataType::kFP6_E2M3, kDLFloat6_e2m3fn}, {DataType::kFP6_E3M2, kDLFloat6_e3m2fn},
    {DataType::kFP4, kDLFloat4_e2m1fn}, {DataType::kCOMPLEX64, kDLComplex}, {DataType::kCOMPLEX128, kDLComplex}}};

//! Some releases of CuPy divide a negative stride in bytes by the element's size as unsigned numbers. No true stride is
//! as large as the result, and this undoes it.
inline std::int64_t repairStride(std::int64_t stride, std::int64_t elementBytes) noexcept
{
    std::uint64_t bytes{};
    bool const isWrapped
        = stride > 0 && !__builtin_mul_overflow(stride, elementBytes, &bytes) && static_cast<std::int64_t>(bytes) < 0;
    return isWrapped ? static_cast<std::int64_t>(bytes) / elementBytes : stride;
}

//! Turns a tensor of pairs into one of their halves, along the last axis.
inline void splitPairs(TensorRef& ref)
{
    if (ref.shape.nbDims == 0)
    {
        ref.shape = ref.strides = Shape{1, {1}};
    }
    auto const last = ref.shape.nbDims - 1;
    bool fits = (ref.strides.d[last] == 1 || ref.shape.d[last] <= 1)
        && !__builtin_mul_overflow(ref.shape.d[last], 2, &ref.shape.d[last]);
    for (int axis = 0; axis < last; ++axis)
    {
        fits = fits && !__builtin_mul_overflow(ref.strides.d[axis], 2, &ref.strides.d[axis]);
    }
    if (!fits)
    {
        throw Error{"fromDLPack: pairs of 4-bit elements need a contiguous last axis, and sizes within 63 bits"};
    }
    ref.strides.d[last] = 1;
}

//! The reverse, if the layout allows it.
inline bool tryJoinPairs(TensorRef& ref) noexcept
{
    auto const last = ref.shape.nbDims - 1;
    bool fits = last >= 0 && ref.strides.d[last] == 1 && ref.shape.d[last] % 2 == 0;
    for (int axis = 0; axis < last; ++axis)
    {
        fits = fits && (ref.strides.d[axis] % 2 == 0 || ref.shape.d[axis] <= 1);
    }
    for (int axis = 0; fits && axis <= last; ++axis)
    {
        (axis == last ? ref.shape : ref.strides).d[axis] /= 2;
    }
    return fits;
}

} // namespace detail

//! Throws Error for the `long double` types, which DLPack lacks.
[[nodiscard]] inline DLDataType toDLDataType(DataType type)
{
    auto const& info = getDataTypeInfo(type);
    for (auto const& [ours, code] : detail::kDLPackCodes)
    {
        if (ours == type)
        {
            return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(info.bits), 1};
        }
    }
    throw Error{std::string{"toDLPack: DLPack has no type for "} + info.name};
}

//! Throws Error for a type that Tensorhold lacks. Only 4-bit types may have two lanes.
[[nodiscard]] inline DataType fromDLDataType(DLDataType type)
{
    for (auto const& [ours, code] : detail::kDLPackCodes)
    {
        if (code == type.code && getDataTypeInfo(ours).bits == type.bits
            && (type.lanes == 1 || (type.lanes == 2 && type.bits == 4)))
        {
            return ours;
        }
    }
    throw Error{"fromDLPack: no element type has the code " + std::to_string(type.code) + " with "
        + std::to_string(type.bits) + " bits and " + std::to_string(type.lanes) + " lanes"};
}

//! Pinned memory counts as CPU and managed as CUDA, since PyTorch refuses their own device types.
[[nodiscard]] inline DLDevice toDLDevice(TensorRef const& ref)
{
    if (ref.memory != MemoryType::kGPU && ref.memory != MemoryType::kUVM)
    {
        return {kDLCPU, 0};
    }
    auto const device = ref.device >= 0 ? ref.device : getPointerInfo(ref.data).device;
    return {kDLCUDA, device >= 0 ? device : common::getDevice()};
}

//! Takes the producer's word for the kind of memory, and makes no driver call. Throws Error for what no TensorRef can
//! describe.
[[nodiscard]] inline TensorRef toTensorRef(DLTensor const& tensor)
{
    auto const rank = tensor.ndim;
    if (rank < 0 || rank > Shape::MAX_DIMS || (rank > 0 && tensor.shape == nullptr))
    {
        throw Error{"fromDLPack: a tensor needs a shape of 0 to 8 axes, but this has " + std::to_string(rank)
            + (tensor.shape == nullptr ? " and a null shape" : "")};
    }
    auto* const data = tensor.data != nullptr ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr;
    TensorRef ref{data, fromDLDataType(tensor.dtype), MemoryType::kCPU, -1, {rank, {}}, {rank, {}}};
    auto const [kind, device] = tensor.device;
    if (kind == kDLCUDA && device >= 0)
    {
        ref.memory = MemoryType::kGPU;
        ref.device = device;
    }
    else if (kind == kDLCUDAHost || kind == kDLCUDAManaged)
    {
        ref.memory = kind == kDLCUDAHost ? MemoryType::kPINNED : MemoryType::kUVM;
    }
    else if (kind != kDLCPU)
    {
        throw Error{"fromDLPack: device " + std::to_string(device) + " of type " + std::to_string(kind)
            + " is neither the CPU nor a CUDA device"};
    }
    std::uint64_t rowMajor = 1; // If this wraps, validate refuses the shape.
    for (auto axis = rank; axis-- > 0;)
    {
        ref.shape.d[axis] = tensor.shape[axis];
        ref.strides.d[axis] = tensor.strides != nullptr
            ? detail::repairStride(tensor.strides[axis], tensor.dtype.bits / 8)
            : static_cast<std::int64_t>(rowMajor);
        rowMajor *= static_cast<std::uint64_t>(tensor.shape[axis]);
    }
    if (tensor.dtype.lanes == 2)
    {
        detail::splitPairs(ref);
    }
    ref.validate();
    return ref;
}

} // namespace tensorhold
