#pragma once

// Defines TENSORHOLD_BESIDE_TENSORRT in a source that has both the compatible headers and those of TensorRT 10 or later
// on its include path. DataType and Dims then convert to and from TensorRT's. Only the path decides, so the order of
// the includes does not matter.

#if __has_include("tensorhold/compat/tensorRtTypes.h") && __has_include(<NvInferRuntimeBase.h>)
#include <NvInferVersion.h>
#if NV_TENSORRT_MAJOR >= 10
#define TENSORHOLD_BESIDE_TENSORRT
#include "tensorhold/compat/tensorRtTypes.h"
#endif
#endif
