// TensorRT's header if it is on the include path. Otherwise the few names of it that code about tensors needs.
// There is no `#pragma once`, since each branch guards itself.

#if __has_include(<NvInferRuntimeBase.h>)
#pragma GCC system_header // `#include_next` is an extension.
#include_next <NvInferRuntime.h>
#else
#include "tensorrt_llm/common/tllmDataType.h"

#include <cuda_runtime_api.h>

namespace nvinfer1
{
class ICudaEngine;
class IExecutionContext;
class ILogger;
class IRuntime;
} // namespace nvinfer1
#endif
