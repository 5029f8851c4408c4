#pragma once

#include "tensorhold/core/log.h"
#include "tensorhold/device/device.h"
#include "tensorhold/interop/tensorrt/types.h"
#include "tensorhold/memory/devicePool.h"

namespace tensorhold::tensorrt
{

//! For `setGpuAllocator` and `setTemporaryStorageAllocator`. It must outlive whatever it is given to. Thread-safe.
//! Memory gets the calling thread's tag. A failure is logged, since TensorRT takes only null or false for it.
class GpuAllocator final : public nvinfer1::IGpuAsyncAllocator
{
public:
    //! Draws on the process's pool for whichever device is current at each request.
    GpuAllocator() = default;

    explicit GpuAllocator(DevicePool& pool) noexcept
        : mPool{&pool}
    {
    }

    // TensorRT's calls that stand for cudaMalloc and cudaFree arrive with a null stream, and their memory is used on
    // the program's streams. So null is not taken for the default stream, but for any.

    void* allocateAsync(std::uint64_t size, std::uint64_t alignment, nvinfer1::AllocatorFlags /*flags*/,
        cudaStream_t stream) noexcept override
    {
        void* block = nullptr;
        detail::logFailure(
            [&]
            {
                auto& pool = mPool != nullptr ? *mPool : DevicePool::forDevice(common::getDevice());
                block = stream != nullptr ? pool.allocateAligned(size, alignment, stream)
                                          : pool.allocateForAnyStream(size, alignment);
            });
        return block;
    }

    bool deallocateAsync(void* memory, cudaStream_t stream) noexcept override
    {
        bool isFreed = memory == nullptr;
        if (!isFreed)
        {
            detail::logFailure(
                [&]
                {
                    free(memory, stream);
                    isFreed = true;
                });
        }
        return isFreed;
    }

private:
    void free(void* block, cudaStream_t stream) const
    {
        auto* const pool = mPool != nullptr ? mPool : DevicePool::owning(block);
        if (pool == nullptr)
        {
            throw Error{"TensorRT freed memory that is not from Tensorhold's pool"};
        }
        if (stream != nullptr)
        {
            pool->free(block, stream);
        }
        else
        {
            pool->freeAfterDevice(block);
        }
    }

    DevicePool* mPool{};
};

} // namespace tensorhold::tensorrt
