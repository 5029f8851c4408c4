#pragma once

// This folder stands in for TensorRT's headers where TENSORRT_ROOT names none. It declares only what Tensorhold uses.

#include "NvInferVersion.h"

#include <cuda_runtime_api.h>

#include <cstdint>

namespace nvinfer1
{

enum class DataType : std::int32_t
{
    kFLOAT,
    kHALF,
    kINT8,
    kINT32,
    kBOOL,
    kUINT8,
    kFP8,
    kBF16,
    kINT64,
    kINT4,
    kFP4,
    kE8M0,
};

//! The number of enumerators. Only that of DataType is needed.
template <typename Enum>
constexpr std::int32_t EnumMax() noexcept // NOLINT(readability-identifier-naming)
{
    return static_cast<std::int32_t>(Enum::kE8M0) + 1;
}

class Dims64
{
public:
    static constexpr std::int32_t MAX_DIMS = 8;

    std::int32_t nbDims;
    std::int64_t d[MAX_DIMS];
};

using Dims = Dims64;

} // namespace nvinfer1
