#pragma once

#include "tensorhold/tensor/genericTensor.h"

namespace tensorhold
{
namespace detail
{

//! Null for 0 bytes. `device` is -1 for the host. With `hasNeighbours`, the caller places several tensors in the block.
[[nodiscard]] TENSORHOLD_API void* allocateShareable(int device, std::size_t bytes, bool hasNeighbours = false);
TENSORHOLD_API void freeShareable(void* block);

} // namespace detail

//! Blocks with pages of their own, on the current device or the host, so that sharing one exposes nothing else. A GPU
//! block is one driver allocation that meets NCCL's rules for registered buffers, and its free waits for the device. A
//! host block keeps a descriptor open.
template <MemoryType kType>
class ShareableAllocator : public BaseAllocator<ShareableAllocator<kType>, kType>
{
    static_assert(kType == MemoryType::kGPU || kType == MemoryType::kCPU);
    friend BaseAllocator<ShareableAllocator, kType>;

protected:
    static void allocateImpl(void** block, std::size_t bytes)
    {
        *block = detail::allocateShareable(kType == MemoryType::kGPU ? common::getDevice() : -1, bytes);
    }

    static void deallocateImpl(void* block, std::size_t /*bytes*/)
    {
        detail::freeShareable(block);
    }
};

using ShareableDeviceTensor = GenericTensor<ShareableAllocator<MemoryType::kGPU>>;
using ShareableHostTensor = GenericTensor<ShareableAllocator<MemoryType::kCPU>>;

} // namespace tensorhold
