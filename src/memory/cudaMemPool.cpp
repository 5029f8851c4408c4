#include "tensorhold/memory/cudaMemPool.h"

#include "core/fail.h"
#include "device/call.h"

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

CUmemoryPool nonNull(CUmemoryPool pool)
{
    if (pool == nullptr)
    {
        fail("CudaMemPool: the pool handle is null");
    }
    return pool;
}

std::size_t attributeOf(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    RelaxedCapture const relaxed;
    cuuint64_t value{};
    check(driver().memPoolGetAttribute(nonNull(pool), attribute, &value), "cuMemPoolGetAttribute");
    return value;
}

//! A pool that keeps its freed memory until it is trimmed.
std::shared_ptr<CudaMemPool> createKeepingPool(int device)
{
    DeviceGuard const guard{device};
    RelaxedCapture const relaxed;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device;
    CUmemoryPool handle{};
    check(driver().memPoolCreate(&handle, &properties), "cuMemPoolCreate");
    CudaMemPool pool{handle, device};
    auto threshold = std::numeric_limits<cuuint64_t>::max();
    check(driver().memPoolSetAttribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold), "cuMemPoolSetAttribute");
    return std::make_shared<CudaMemPool>(std::move(pool));
}

} // namespace

CudaMemPool::CudaMemPool(cudaMemPool_t pool, int device)
    : mDevice{device}
{
    nonNull(pool);
    checkDevice(device, "CudaMemPool");
    mPool.reset(pool);
}

void CudaMemPool::Destroy::operator()(cudaMemPool_t pool) const noexcept
{
    cleanUp(
        [pool]
        {
            RelaxedCapture const relaxed;
            check(driver().memPoolDestroy(pool), "cuMemPoolDestroy");
        });
}

bool CudaMemPool::supportsMemoryPool(int device)
{
    return device >= 0 && device < driverStatus().deviceCount
        && hasAttribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device);
}

std::shared_ptr<CudaMemPool> CudaMemPool::getPrimaryPoolForDevice(int device)
{
    if (!supportsMemoryPool(device))
    {
        return nullptr;
    }
    static auto& mutex = *new std::mutex;
    static auto& pools = *new std::map<int, std::shared_ptr<CudaMemPool>>;
    std::scoped_lock const lock{mutex};
    auto& pool = pools[device];
    if (!pool)
    {
        pool = createKeepingPool(device);
    }
    return pool;
}

std::size_t CudaMemPool::memoryPoolReserved() const
{
    return attributeOf(getPool(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
}

std::size_t CudaMemPool::memoryPoolUsed() const
{
    return attributeOf(getPool(), CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
}

std::size_t CudaMemPool::memoryPoolFree() const
{
    // Another thread may allocate between the two readings.
    auto const reserved = memoryPoolReserved();
    return reserved - std::min(reserved, memoryPoolUsed());
}

void CudaMemPool::memoryPoolTrimTo(std::size_t keepBytes)
{
    DeviceGuard const guard{mDevice};
    check(driver().ctxSynchronize(), "CudaMemPool::memoryPoolTrimTo: cuCtxSynchronize");
    check(driver().memPoolTrimTo(nonNull(mPool.get()), keepBytes), "cuMemPoolTrimTo");
}

} // namespace tensorhold
