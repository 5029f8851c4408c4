#pragma once

#include "tensorhold/detail/interop/driverResult.h"
#include "tensorhold/device/device.h"
#include "tensorrt_llm/common/assert.h"
#include "tensorrt_llm/common/logger.h"

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <optional>

namespace tensorrt_llm::common
{
using tensorhold::common::getDevice;
using tensorhold::common::getDeviceCount;
} // namespace tensorrt_llm::common

namespace tensorhold::detail
{

inline void checkRuntimeResult(cudaError_t result, char const* call, char const* file, std::size_t line)
{
    if (result == cudaSuccess)
    {
        return;
    }
    auto const message = common::fmtstr("%s: %s (%s)", call, cudaGetErrorString(result), cudaGetErrorName(result));
    if (result == cudaErrorMemoryAllocation)
    {
        throw OutOfMemory{file, line, message};
    }
    throw Error{file, line, message};
}

} // namespace tensorhold::detail

#define TLLM_CUDA_CHECK(call) ::tensorhold::detail::checkRuntimeResult((call), #call, __FILE__, __LINE__)
#define TLLM_CU_CHECK(call) ::tensorhold::detail::checkDriverResult((call), #call, __FILE__, __LINE__)
