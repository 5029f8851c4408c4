#pragma once

#include "tensorhold/tensor/genericTensor.h"

namespace tensorhold
{
namespace detail
{

//! Null for 0 bytes. `device` is -1 for the host. With `hasNeighbours`, the caller places several tensors in it.
[[nodiscard]] TENSORHOLD_API void* allocateShareable(int device, std::size_t bytes, bool hasNeighbours = false);
TENSORHOLD_API void freeShareable(void* address);

} // namespace detail

//! Gives each allocation pages of its own, on the current device or the host, so that sharing one exposes nothing else.
//! On a GPU it is one driver allocation that meets NCCL's rules for registered buffers, and freeing it waits for the
//! device. On the host it keeps a descriptor open.
template <MemoryType kType>
class ShareableAllocator : public BaseAllocator<ShareableAllocator<kType>, kType>
{
    static_assert(kType == MemoryType::kGPU || kType == MemoryType::kCPU);
    friend BaseAllocator<ShareableAllocator, kType>;

protected:
    static void allocateImpl(void** address, std::size_t bytes)
    {
        *address = detail::allocateShareable(kType == MemoryType::kGPU ? common::getDevice() : -1, bytes);
    }

    static void deallocateImpl(void* address, std::size_t /*bytes*/)
    {
        detail::freeShareable(address);
    }
};

//! A tensor in GPU pages of its own, which can be shared without exposing anything else.
using ShareableDeviceTensor = GenericTensor<ShareableAllocator<MemoryType::kGPU>>;
//! The same in host memory.
using ShareableHostTensor = GenericTensor<ShareableAllocator<MemoryType::kCPU>>;

} // namespace tensorhold
