#include "standin/capture.h"
#include "standin/memory.h"

#include <algorithm>
#include <array>

namespace tensorhold::standin
{
namespace
{

constexpr std::size_t kChunkBytes = std::size_t{32} << 20;

struct Pool;

auto& allPools()
{
    return immortal<std::vector<Pool*>>();
}

//! Keeps a pool's accounts. Each allocation has memory of its own, so that a late use of one is caught. The pool lives
//! until its handle and its allocations are gone.
struct Pool
{
    explicit Pool(Device& owner)
        : device{owner}
    {
        allPools().push_back(this);
    }

    Pool(Pool const&) = delete;
    Pool& operator=(Pool const&) = delete;

    ~Pool()
    {
        device.usedBytes -= reserved;
        std::erase(allPools(), this);
    }

    void trimTo(std::size_t keep)
    {
        auto const kept = roundUp(std::max(std::min(keep, reserved), occupied), kChunkBytes);
        device.usedBytes -= reserved - kept;
        reserved = kept;
    }

    Device& device;
    CUmemoryPool handle{};
    std::size_t used{};
    std::size_t occupied{}; //!< `used`, and what is freed by work that has not run yet.
    std::size_t reserved{};
    std::size_t releaseThreshold{};
};

struct Pools
{
    Handles<CUmemoryPool, Pool> handles;
    std::array<CUmemoryPool, kMostDevices> defaults{};
};

std::shared_ptr<Pool> const& poolOf(CUmemoryPool handle)
{
    return immortal<Pools>().handles.find(handle);
}

Pool& poolOf(Region const& region)
{
    return *static_cast<Pool*>(region.owner.get());
}

CUmemoryPool create(Device& device)
{
    need(device.memoryPools, CUDA_ERROR_NOT_SUPPORTED);
    auto const pool = std::make_shared<Pool>(device);
    pool->handle = immortal<Pools>().handles.add(pool);
    return pool->handle;
}

CUmemoryPool defaultPool(Device& device)
{
    need(device.memoryPools, CUDA_ERROR_NOT_SUPPORTED);
    auto& handle = immortal<Pools>().defaults[device.ordinal];
    if (handle == nullptr)
    {
        handle = create(device);
    }
    return handle;
}

StreamPtr orderingStream(CUstream handle)
{
    auto stream = streamOf(handle);
    if (stream->captured.capture)
    {
        violate(CUDA_ERROR_NOT_SUPPORTED, "the stand-in has no allocation nodes for graphs");
    }
    checkUnsafeCall();
    return stream;
}

CUdeviceptr allocate(std::shared_ptr<Pool> const& pool, std::size_t bytes)
{
    if (bytes == 0)
    {
        return 0;
    }
    need(bytes <= pool->device.totalBytes, CUDA_ERROR_OUT_OF_MEMORY);
    auto const reserved = std::max(pool->reserved, roundUp(pool->occupied + bytes, kChunkBytes));
    pool->device.takeMemory(reserved - pool->reserved);
    pool->reserved = reserved;
    auto& region = addAllocation(Region::Kind::kPOOLED, bytes, pool->device);
    region.owner = pool;
    pool->used += bytes;
    pool->occupied += bytes;
    return region.address;
}

void vacate(Region const& region)
{
    poolOf(region).occupied -= region.bytes;
    removeAllocation(region);
}

} // namespace

void freeToPool(Region& region)
{
    poolOf(region).used -= region.bytes;
    vacate(region);
}

CUmemoryPool poolHandleOf(Region const& region)
{
    return poolOf(region).handle;
}

void trimPoolsToThresholds()
{
    for (auto* const pool : allPools())
    {
        pool->trimTo(pool->releaseThreshold);
    }
}

} // namespace tensorhold::standin

using namespace tensorhold::standin;

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device)
{
    return call([&] { out(pool) = defaultPool(deviceAt(device)); });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device)
{
    return call([&] { out(pool) = defaultPool(deviceAt(device)); });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, CUmemPoolProps const* properties)
{
    return call(
        [&]
        {
            need(properties != nullptr && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
            out(pool) = create(deviceAt(properties->location));
            ++live().pools;
        });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    return call(
        [&]
        {
            auto& pools = immortal<Pools>();
            if (pool == pools.defaults[poolOf(pool)->device.ordinal])
            {
                violate(CUDA_ERROR_INVALID_VALUE, "a device's default pool cannot be destroyed");
            }
            pools.handles.take(pool);
            --live().pools;
        });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value)
{
    return call(
        [&]
        {
            if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
            {
                violate(
                    CUDA_ERROR_NOT_SUPPORTED, "the stand-in cannot set pool attribute " + std::to_string(attribute));
            }
            poolOf(pool)->releaseThreshold = out(static_cast<cuuint64_t*>(value));
        });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value)
{
    return call(
        [&]
        {
            auto const& pool = *poolOf(handle);
            auto& number = out(static_cast<cuuint64_t*>(value));
            switch (attribute)
            {
            case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
                number = pool.releaseThreshold;
                break;
            case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
                number = pool.reserved;
                break;
            case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
                number = pool.used;
                break;
            default:
                violate(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks pool attribute " + std::to_string(attribute));
            }
        });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, std::size_t keep)
{
    return call([&] { poolOf(pool)->trimTo(keep); });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, std::size_t bytes, CUmemoryPool pool, CUstream stream)
{
    return call(
        [&]
        {
            orderingStream(stream);
            out(address) = allocate(poolOf(pool), bytes);
        });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t bytes, CUstream stream)
{
    return call([&] { out(address) = allocate(poolOf(defaultPool(orderingStream(stream)->device)), bytes); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle)
{
    return call(
        [&]
        {
            auto const stream = orderingStream(handle);
            if (address == 0)
            {
                return;
            }
            auto& region = allocationAt(address, {Region::Kind::kPOOLED});
            stream->submit(Work{[&region](std::uint64_t) { vacate(region); }});
            region.freeIsQueued = true;
            poolOf(region).used -= region.bytes;
        });
}
