#pragma once

#include "tensorhold/interop/torchUtils.h"
#include "tensorrt_llm/runtime/cudaStream.h"
#include "tensorrt_llm/runtime/iTensor.h"

// Code written for these headers expects them to bring in PyTorch's functions.
#include <ATen/ATen.h>
#include <ATen/cuda/CUDAContext.h>
#include <torch/types.h>

namespace tensorrt_llm::runtime
{
using tensorhold::TorchUtils;
} // namespace tensorrt_llm::runtime
