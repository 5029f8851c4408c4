#include "memory/host/pinnedBlock.h"

#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "device/call.h"
#include "lifetime/releases.h"
#include "memory/host/pinnedBudget.h"
#include "memory/runtime/allocationTable.h"
#include "memory/runtime/ledger.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/memory/allocators.h"

namespace tensorhold
{
namespace
{

AllocationTable& pinnedAllocations()
{
    static auto& table = *new AllocationTable{"PinnedAllocator"};
    return table;
}

//! -1 if it is not known.
int numaNodeOf(int device)
{
    int node = -1;
    return driver().deviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device) == CUDA_SUCCESS ? node : -1;
}

//! False on WSL2, where registered memory has another address on the GPU. The driver's own pinned memory never has.
bool doAllDevicesUseHostAddresses()
{
    for (int device = 0; device < driverStatus().deviceCount; ++device)
    {
        if (!hasAttribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device))
        {
            return false;
        }
    }
    return true;
}

} // namespace

void* pinBlock(std::size_t bytes, OnFork onFork)
{
    checkDevice(0, "PinnedAllocator");
    if (bytes == 0)
    {
        return nullptr;
    }
    auto const operation = formatText("PinnedAllocator: allocating {} bytes", bytes);
    if (bytes > kMostPinnedBytes)
    {
        fail<OutOfMemory>("{}: no machine has so much memory", operation);
    }
    ProfilerRange const range{"pin"};
    releaseOverdue();
    auto const device = ensureContext();
    auto const size = roundUp(bytes, hostPageSize());
    PinnedClaim claim{size, operation};
    auto const pin = [&](auto function, auto target, unsigned int flags) {
        Pressure::retryIfShort(
            kPinnedShortage, [&] { callOn(device, operation.c_str(), function, target, size, flags); });
    };

    void* address{};
    HostPages pages; // Stays empty if the driver allocates the memory.
    if (doAllDevicesUseHostAddresses())
    {
        pages = mapHostPages(size, onFork, numaNodeOf(device), operation);
        address = pages.get();
        pin(driver().memHostRegister, address, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    }
    else
    {
        requireHostRoom(size, operation);
        pin(driver().memHostAlloc, &address, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    }
    claim.commit();
    auto const unpin = pages.release() != nullptr ? driver().memHostUnregister : driver().memFreeHost;
    pinnedAllocations().add(address, size,
        [=, unmap = pages.get_deleter()]
        {
            auto const unpinning = formatText("PinnedAllocator: unpinning {} bytes at {}", size, address);
            callOn(device, unpinning.c_str(), unpin, address);
            unmap(address);
            countUnpinned(size);
        });
    return address;
}

void unpinBlock(void* block)
{
    pinnedAllocations().free(block);
}

void PinnedAllocator::allocateImpl(PointerType* block, std::size_t bytes)
{
    LedgerEntry entry{MemoryType::kPINNED, -1, bytes, hostPageSize()};
    *block = entry.commit(pinBlock(bytes, OnFork::kSHARED));
}

void PinnedAllocator::deallocateImpl(PointerType block, std::size_t /*bytes*/)
{
    eraseFromLedger(block);
    unpinBlock(block);
}

} // namespace tensorhold
