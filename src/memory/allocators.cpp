#include "tensorhold/memory/allocators.h"

#include "core/heap.h"
#include "device/call.h"
#include "lifetime/releases.h"
#include "memory/pages/hostPages.h"
#include "memory/runtime/allocationTable.h"
#include "memory/runtime/ledger.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/byteSize.h"

#include <sys/mman.h>

#include <cstdlib>
#include <limits>

namespace tensorhold
{
namespace
{

//! Managed or plain GPU memory, with one driver allocation for each request.
class DriverAllocator
{
public:
    DriverAllocator(char const* name, MemoryType memory)
        : mName{name}
        , mMemory{memory}
        , mLive{name}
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
        auto* const address = Pressure::retryIfShort({mMemory, device}, [&] { return askDriver(bytes, device); });
        mLive.add(address, bytes,
            [this, address, bytes, device]
            {
                auto const operation = formatText("{}: freeing {} bytes at {}", mName, bytes, address);
                callOn(device, operation.c_str(), driver().memFree, toDevicePointer(address));
            });
        return entry.commit(address);
    }

    void deallocate(void* address)
    {
        eraseFromLedger(address);
        mLive.free(address);
    }

private:
    [[nodiscard]] void* askDriver(std::size_t bytes, int device) const
    {
        DeviceGuard const guard{device};
        RelaxedCapture const relaxed;
        CUdeviceptr address{};
        check(mMemory == MemoryType::kUVM ? driver().memAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL)
                                          : driver().memAlloc(&address, bytes),
            formatText("{}: allocating {} bytes with device {}", mName, bytes, device));
        return toPointer(address);
    }

    char const* mName;
    MemoryType mMemory;
    AllocationTable mLive;
};

DriverAllocator& managedMemory()
{
    static auto& allocator = *new DriverAllocator{"UVMAllocator", MemoryType::kUVM};
    return allocator;
}

DriverAllocator& plainGpuMemory()
{
    static auto& allocator = *new DriverAllocator{"CudaAllocator", MemoryType::kGPU};
    return allocator;
}

} // namespace

void HostAllocator::allocateImpl(PointerType* block, std::size_t bytes)
{
    constexpr std::size_t kAlignment = 256;
    constexpr std::size_t kLargest = std::numeric_limits<std::ptrdiff_t>::max();
    constexpr std::size_t kLeastForHugePages = 4 * kMiB; // So much holds a whole huge page wherever it starts.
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
        // From the start of its first page, so that the kernel merges neighbouring allocations into one mapping.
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
    *block = managedMemory().allocate(bytes);
}

void UVMAllocator::deallocateImpl(PointerType block, std::size_t /*bytes*/)
{
    managedMemory().deallocate(block);
}

void CudaAllocator::allocateImpl(PointerType* block, std::size_t bytes)
{
    *block = plainGpuMemory().allocate(bytes);
}

void CudaAllocator::deallocateImpl(PointerType block, std::size_t /*bytes*/)
{
    plainGpuMemory().deallocate(block);
}

} // namespace tensorhold
