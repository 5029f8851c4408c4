#pragma once

//! \file
//! Adapters for TensorRT 10 and 11. Only these headers need TensorRT's; the library does not.

#include "tensorhold/interop/tensorrt/bindTensors.h"
#include "tensorhold/interop/tensorrt/engineFileReader.h"
#include "tensorhold/interop/tensorrt/gpuAllocator.h"
#include "tensorhold/interop/tensorrt/outputAllocator.h"
#include "tensorhold/interop/tensorrt/types.h"
