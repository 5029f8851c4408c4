#pragma once

#include "tensorhold/interop/cccl.h"

// Calls through CCCL's type-erased reference, whose names changed in 3.1.

namespace tensorhold::test
{

#if CCCL_VERSION >= 3001000
using ResourceRef = cuda::mr::resource_ref<cuda::mr::device_accessible>;
#else
using ResourceRef = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;
#endif

inline void* allocateThrough(ResourceRef resource, std::size_t bytes, cudaStream_t stream)
{
#if CCCL_VERSION >= 3001000
    return resource.allocate(stream, bytes, DevicePool::kAlignment);
#else
    return resource.allocate_async(bytes, DevicePool::kAlignment, stream);
#endif
}

inline void freeThrough(ResourceRef resource, void* block, std::size_t bytes, cudaStream_t stream)
{
#if CCCL_VERSION >= 3001000
    resource.deallocate(stream, block, bytes, DevicePool::kAlignment);
#else
    resource.deallocate_async(block, bytes, DevicePool::kAlignment, stream);
#endif
}

} // namespace tensorhold::test
