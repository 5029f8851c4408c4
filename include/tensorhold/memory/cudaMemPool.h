#pragma once

#include "tensorhold/detail/core/export.h"

#include <driver_types.h>

#include <cstddef>
#include <memory>

namespace tensorhold
{

//! Owns one of the driver's stream-ordered pools, the kind behind `cudaMallocAsync`.
class TENSORHOLD_API CudaMemPool
{
public:
    //! Adopts `pool`, which must not be null.
    explicit CudaMemPool(cudaMemPool_t pool, int device);

    //! False where there is no such device.
    [[nodiscard]] static bool supportsMemoryPool(int device);

    //! The process's pool for `device`, which is not the device's default pool and shrinks only when trimmed. Null
    //! unless supportsMemoryPool(device).
    [[nodiscard]] static std::shared_ptr<CudaMemPool> getPrimaryPoolForDevice(int device);

    [[nodiscard]] cudaMemPool_t getPool() const noexcept
    {
        return mPool.get();
    }

    [[nodiscard]] std::size_t memoryPoolReserved() const;
    [[nodiscard]] std::size_t memoryPoolUsed() const;
    [[nodiscard]] std::size_t memoryPoolFree() const;

    //! Waits for the whole device, which CUDA forbids while any of its streams is capturing, and then releases unused
    //! memory beyond `keepBytes`.
    void memoryPoolTrimTo(std::size_t keepBytes);

private:
    struct TENSORHOLD_API Destroy
    {
        void operator()(cudaMemPool_t pool) const noexcept;
    };

    std::unique_ptr<CUmemPoolHandle_st, Destroy> mPool;
    int mDevice;
};

} // namespace tensorhold
