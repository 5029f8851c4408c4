#pragma once

#include "tensorhold/memory/allocators.h"
#include "tensorhold/memory/memoryPool.h"
#include "tensorhold/tensor/genericBuffer.h"
#include "tensorhold/tensor/genericTensor.h"
#include "tensorrt_llm/runtime/cudaMemPool.h"
#include "tensorrt_llm/runtime/cudaStream.h"
#include "tensorrt_llm/runtime/iTensor.h"
#include "tensorrt_llm/runtime/memoryCounters.h"

namespace tensorrt_llm::runtime
{
using tensorhold::BaseAllocator;
using tensorhold::BorrowingAllocator;
using tensorhold::CpuBorrowingAllocator;
using tensorhold::CudaAllocator;
using tensorhold::CudaAllocatorAsync;
using tensorhold::DeviceBuffer;
using tensorhold::DeviceTensor;
using tensorhold::GenericBuffer;
using tensorhold::GenericTensor;
using tensorhold::GpuBorrowingAllocator;
using tensorhold::HostAllocator;
using tensorhold::HostBuffer;
using tensorhold::HostTensor;
using tensorhold::ManagedBorrowingAllocator;
using tensorhold::MemoryPool;
using tensorhold::nonNegative;
using tensorhold::PinnedAllocator;
using tensorhold::PinnedBorrowingAllocator;
using tensorhold::PinnedBuffer;
using tensorhold::PinnedPoolAllocator;
using tensorhold::PinnedPoolBorrowingAllocator;
using tensorhold::PinnedPoolBuffer;
using tensorhold::PinnedPoolTensor;
using tensorhold::PinnedTensor;
using tensorhold::PoolAllocator;
using tensorhold::StaticDeviceBuffer;
using tensorhold::StaticDeviceTensor;
using tensorhold::UVMAllocator;
using tensorhold::UVMBuffer;
using tensorhold::UVMTensor;
} // namespace tensorrt_llm::runtime
