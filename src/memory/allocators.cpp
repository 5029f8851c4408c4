#include "tensorhold/memory/allocators.h"

#include "core/fail.h"
#include "core/heap.h"
#include "device/context.h"
#include "lifetime/releases.h"
#include "lifetime/useLog.h"
#include "memory/pages/hostPages.h"
#include "memory/runtime/ledger.h"
#include "tensorhold/core/byteSize.h"

#include <sys/mman.h>

#include <cstdlib>
#include <limits>
#include <mutex>
#include <unordered_map>

namespace tensorhold
{
namespace
{

//! The live blocks of one kind of driver allocation. Knowing them lets a bad free be refused before it reaches the
//! driver, which may since have given the address to someone else.
class DriverBlocks
{
public:
    using Allocate = CUresult (*)(void** block, std::size_t bytes);
    using Free = CUresult (*)(void* block);

    DriverBlocks(char const* name, MemoryType memory, Allocate allocateBlock, Free freeBlock)
        : mName{name}
        , mMemory{memory}
        , mAllocate{allocateBlock}
        , mFree{freeBlock}
    {
    }

    void* allocate(std::size_t bytes)
    {
        checkDevice(0, mName);
        if (bytes == 0)
        {
            return nullptr;
        }
        releaseOverdue();
        auto const device = ensureContext();
        LedgerEntry entry{mMemory, -1, bytes};
        DeviceGuard const guard{device};
        RelaxedCapture const relaxed;
        void* block = nullptr;
        if (auto const result = mAllocate(&block, bytes); result != CUDA_SUCCESS)
        {
            throwDriverError(result, formatText("{}: allocating {} bytes with device {}", mName, bytes, device));
        }
        std::unique_ptr<void, Free> unlisted{block, mFree};
        std::scoped_lock const lock{mMutex};
        mBlocks.insert_or_assign(block, Block{bytes, device});
        return entry.commit(unlisted.release());
    }

    void deallocate(void* address)
    {
        eraseFromLedger(address);
        if (isDriverInherited())
        {
            return;
        }
        auto const block = remove(address);
        if (isDriverClosed())
        {
            return;
        }
        releaseOverdue();
        releaseAfter(takeUses(address, block.bytes), [this, address, block] { release(address, block); });
    }

private:
    struct Block
    {
        std::size_t bytes;
        int device;
    };

    Block remove(void* address)
    {
        std::scoped_lock const lock{mMutex};
        auto const entry = mBlocks.extract(address);
        if (entry.empty())
        {
            fail("{}: {} is not a live block: it was freed already, or allocated elsewhere", mName, address);
        }
        return entry.mapped();
    }

    void release(void* address, Block block) const
    {
        DeviceGuard const guard{block.device};
        RelaxedCapture const relaxed;
        if (auto const result = mFree(address); result != CUDA_SUCCESS)
        {
            throwDriverError(result, formatText("{}: freeing {} bytes at {}", mName, block.bytes, address));
        }
    }

    char const* mName;
    MemoryType mMemory;
    Allocate mAllocate;
    Free mFree;
    std::mutex mMutex;
    std::unordered_map<void*, Block> mBlocks;
};

CUresult allocateManaged(void** block, std::size_t bytes)
{
    CUdeviceptr address{};
    auto const result = driver().memAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL);
    *block = toPointer(address);
    return result;
}

CUresult allocateDevice(void** block, std::size_t bytes)
{
    CUdeviceptr address{};
    auto const result = driver().memAlloc(&address, bytes);
    *block = toPointer(address);
    return result;
}

CUresult freeDevice(void* block)
{
    return driver().memFree(toDevicePointer(block));
}

// None of these is ever destroyed, so that static buffers can be freed at exit.

DriverBlocks& managedBlocks()
{
    static auto& blocks = *new DriverBlocks{"UVMAllocator", MemoryType::kUVM, allocateManaged, freeDevice};
    return blocks;
}

DriverBlocks& deviceBlocks()
{
    static auto& blocks = *new DriverBlocks{"CudaAllocator", MemoryType::kGPU, allocateDevice, freeDevice};
    return blocks;
}

} // namespace

void HostAllocator::allocateImpl(PointerType* block, std::size_t bytes)
{
    constexpr std::size_t kAlignment = 256;
    constexpr std::size_t kLargest = std::numeric_limits<std::ptrdiff_t>::max();
    constexpr std::size_t kLeastForHugePages = 4 * kMiB; // It holds a whole one wherever it starts.
    *block = nullptr;
    LedgerEntry entry{MemoryType::kCPU, -1, bytes};
    auto const alignment = bytes < kAlignment ? alignof(std::max_align_t) : kAlignment;
    if (bytes > kLargest || (bytes > 0 && posix_memalign(block, alignment, bytes) != 0))
    {
        failOutOfHeap("HostAllocator", bytes);
    }
    entry.commit(*block);
    if (bytes >= kLeastForHugePages)
    {
        // From the start of its first page, so that the kernel merges neighbouring blocks into one mapping.
        auto const lead = toDevicePointer(*block) % hostPageSize();
        madvise(toPointer(toDevicePointer(*block) - lead), lead + bytes, MADV_HUGEPAGE);
    }
}

void HostAllocator::deallocateImpl(PointerType block, std::size_t /*bytes*/)
{
    eraseFromLedger(block);
    std::free(block);
}

void UVMAllocator::allocateImpl(PointerType* block, std::size_t bytes)
{
    *block = managedBlocks().allocate(bytes);
}

void UVMAllocator::deallocateImpl(PointerType block, std::size_t /*bytes*/)
{
    managedBlocks().deallocate(block);
}

void CudaAllocator::allocateImpl(PointerType* block, std::size_t bytes)
{
    *block = deviceBlocks().allocate(bytes);
}

void CudaAllocator::deallocateImpl(PointerType block, std::size_t /*bytes*/)
{
    deviceBlocks().deallocate(block);
}

} // namespace tensorhold
