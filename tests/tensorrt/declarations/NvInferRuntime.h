#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1
{

using AllocatorFlags = std::uint32_t;

enum class TensorIOMode : std::int32_t
{
    kNONE,
    kINPUT,
    kOUTPUT
};

enum class TensorLocation : std::int32_t
{
    kDEVICE,
    kHOST
};

enum class TensorFormat : std::int32_t
{
    kLINEAR,
    kCHW2
};

enum class SeekPosition : std::int32_t
{
    kSET,
    kCUR,
    kEND
};

struct IGpuAsyncAllocator
{
    virtual ~IGpuAsyncAllocator() = default;
    virtual void* allocateAsync(std::uint64_t, std::uint64_t, AllocatorFlags, cudaStream_t) noexcept = 0;
    virtual bool deallocateAsync(void*, cudaStream_t) noexcept = 0;
};

struct IOutputAllocator
{
    virtual ~IOutputAllocator() = default;
    virtual void* reallocateOutputAsync(char const*, void*, std::uint64_t, std::uint64_t, cudaStream_t) = 0;
    virtual void notifyShape(char const*, Dims const&) noexcept = 0;
};

struct IStreamReaderV2
{
    virtual ~IStreamReaderV2() = default;
    virtual std::int64_t read(void*, std::int64_t, cudaStream_t) noexcept = 0;
    virtual bool seek(std::int64_t, SeekPosition) noexcept = 0;
};

} // namespace nvinfer1
