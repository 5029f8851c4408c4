#include "tensorhold/memory/allocators.h"

#include "device/call.h"
#include "memory/runtime/allocationTable.h"
#include "memory/runtime/ledger.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/memory/devicePool.h"

#include <mutex>
#include <utility>
#include <variant>

namespace tensorhold
{
namespace
{

CudaStream const& nonNull(CudaAllocatorAsync::CudaStreamPtr const& stream)
{
    if (!stream)
    {
        fail("CudaAllocatorAsync: the stream is null");
    }
    return *stream;
}

//! The live allocations of all CudaMemPools, so that a bad free never reaches the driver. An AllocationTable would not
//! do, since these are freed in the order of a stream, with no wait.
struct MemPoolAllocations
{
    std::mutex mutex; //!< Also held across a free, after which the driver may give the address out again.
    AddressMap<std::monostate> live;
};

MemPoolAllocations& memPoolAllocations()
{
    static auto& allocations = *new MemPoolAllocations;
    return allocations;
}

void* allocateFrom(CudaMemPool const& pool, std::size_t bytes, CudaStream const& stream)
{
    if (bytes == 0)
    {
        return nullptr;
    }
    LedgerEntry entry{MemoryType::kGPU, stream.getDevice(), bytes};
    DeviceGuard const guard{stream.getDevice()};
    RelaxedCapture const relaxed;
    CUdeviceptr address{};
    Pressure::retryIfShort(shortageOn(stream.getDevice()),
        [&]
        {
            if (auto const result = driver().memAllocFromPoolAsync(&address, bytes, pool.getPool(), stream.get());
                result != CUDA_SUCCESS)
            {
                throwDriverError(result,
                    formatText("CudaAllocatorAsync: allocating {} bytes on device {}", bytes, stream.getDevice()));
            }
        });
    auto& allocations = memPoolAllocations();
    std::scoped_lock const lock{allocations.mutex};
    allocations.live.insert({address, address + bytes}, {});
    return entry.commit(toPointer(address));
}

void freeToMemPool(void* address, CudaStream const& stream)
{
    auto& allocations = memPoolAllocations();
    std::scoped_lock const lock{allocations.mutex};
    if (auto const* const live = allocations.live.find(toAddress(address));
        live == nullptr || live->range.begin != toAddress(address))
    {
        failNotLive("CudaAllocatorAsync", address);
    }
    callOn(stream.getDevice(), "CudaAllocatorAsync: cuMemFreeAsync", driver().memFreeAsync, toDevicePointer(address),
        stream.get());
    allocations.live.extract(toAddress(address));
    eraseFromLedger(address);
}

} // namespace

CudaAllocatorAsync::CudaAllocatorAsync(CudaStreamPtr stream)
    : mStream{std::move(stream)}
    , mDevice{nonNull(mStream).getDevice()}
    , mDevicePool{&DevicePool::forDevice(mDevice)}
{
}

CudaAllocatorAsync::CudaAllocatorAsync(CudaStreamPtr stream, CudaMemPoolPtr memPool)
    : mStream{std::move(stream)}
    , mDevice{nonNull(mStream).getDevice()}
    , mMemPool{std::move(memPool)}
{
    if (!mMemPool)
    {
        fail("CudaAllocatorAsync: the CudaMemPool is null; pass only a stream to use the DevicePool");
    }
}

void CudaAllocatorAsync::allocateImpl(PointerType* block, std::size_t bytes)
{
    auto const& stream = nonNull(mStream);
    *block = mDevicePool != nullptr ? mDevicePool->allocate(bytes, stream) : allocateFrom(*mMemPool, bytes, stream);
}

void CudaAllocatorAsync::deallocateImpl(PointerType block, std::size_t /*bytes*/)
{
    auto const& stream = nonNull(mStream);
    if (isDriverClosed())
    {
        return;
    }
    if (mDevicePool != nullptr)
    {
        mDevicePool->free(block, stream);
    }
    else
    {
        freeToMemPool(block, stream);
    }
}

} // namespace tensorhold
