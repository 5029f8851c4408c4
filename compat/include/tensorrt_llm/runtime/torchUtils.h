#pragma once

#include "tensorhold/interop/torchUtils.h"
#include "tensorrt_llm/runtime/cudaStream.h"
#include "tensorrt_llm/runtime/iTensor.h"

// Code written for these headers expects them to bring in PyTorch's functions.
#include <ATen/ATen.h>
#include <torch/types.h>

// This one needs the headers of CUDA's math libraries, which a bare compiler from NVIDIA's wheels lacks.
#if __has_include(<cublas_v2.h>) && __has_include(<cusparse.h>) && __has_include(<cusolverDn.h>)
#include <ATen/cuda/CUDAContext.h>
#endif

namespace tensorrt_llm::runtime
{
using tensorhold::TorchUtils;
} // namespace tensorrt_llm::runtime
