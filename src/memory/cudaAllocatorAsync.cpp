#include "tensorhold/memory/allocators.h"

#include "core/fail.h"
#include "device/capture.h"
#include "device/context.h"
#include "memory/runtime/ledger.h"
#include "tensorhold/memory/devicePool.h"

#include <mutex>
#include <unordered_set>
#include <utility>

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

//! The live blocks of all CudaMemPools, so that a bad free never reaches the driver.
struct MemPoolBlocks
{
    std::mutex mutex; //!< Also held across a free, after which the driver may give the address out again.
    std::unordered_set<void*> live;
};

MemPoolBlocks& memPoolBlocks()
{
    static auto& blocks = *new MemPoolBlocks;
    return blocks;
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
    if (auto const result = driver().memAllocFromPoolAsync(&address, bytes, pool.getPool(), stream.get());
        result != CUDA_SUCCESS)
    {
        throwDriverError(
            result, formatText("CudaAllocatorAsync: allocating {} bytes on device {}", bytes, stream.getDevice()));
    }
    auto& blocks = memPoolBlocks();
    std::scoped_lock const lock{blocks.mutex};
    return entry.commit(*blocks.live.insert(toPointer(address)).first);
}

void freeToMemPool(void* block, CudaStream const& stream)
{
    DeviceGuard const guard{stream.getDevice()};
    RelaxedCapture const relaxed;
    auto& blocks = memPoolBlocks();
    std::scoped_lock const lock{blocks.mutex};
    if (!blocks.live.contains(block))
    {
        fail("CudaAllocatorAsync: {} is not a live block: it was freed already, or allocated elsewhere", block);
    }
    check(driver().memFreeAsync(toDevicePointer(block), stream.get()), "CudaAllocatorAsync: cuMemFreeAsync");
    blocks.live.erase(block);
    eraseFromLedger(block);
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
