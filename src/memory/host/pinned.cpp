#include "tensorhold/memory/pinned.h"

#include "core/fail.h"
#include "core/profilerRange.h"
#include "device/call.h"
#include "device/context.h"
#include "lifetime/releases.h"
#include "lifetime/useLog.h"
#include "memory/host/pinnedBlock.h"
#include "memory/host/pinnedBudget.h"
#include "memory/runtime/ledger.h"
#include "tensorhold/memory/allocators.h"

#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

namespace tensorhold
{
namespace
{

//! Beyond any address space, and low enough that sums of sizes cannot overflow.
constexpr std::size_t kLargest = std::size_t{1} << 57;

//! The size of the pages that a range touches.
std::size_t pageBytes(void const* address, std::size_t bytes)
{
    auto const page = hostPageSize();
    return (reinterpret_cast<std::uintptr_t>(address) % page + bytes + page - 1) / page * page;
}

//! Calls `pin`, and once more if the driver is short of memory and a trim has unpinned some.
template <typename Pin>
CUresult trimmingIfShort(Pin const& pin)
{
    auto const result = pin();
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
    {
        return result;
    }
    auto const before = getPinnedStats().bytes;
    trimPinned();
    return getPinnedStats().bytes < before ? pin() : result;
}

//! The live ranges that one kind of owner has had the driver pin.
class Registrations
{
public:
    struct Range
    {
        std::size_t bytes;
        int device;
        Unmap unmap{};            //!< Does nothing unless we mapped the pages.
        bool isDriverAllocated{}; //!< Otherwise it is registered.
    };

    Registrations(char const* name, bool ownsPages)
        : mName{name}
        , mOwnsPages{ownsPages}
    {
    }

    //! Returns `address`, or the driver's choice if that allocates the range.
    void* add(void* address, Range range, PinnedClaim& claim, std::string_view operation)
    {
        // Made first, so that nothing can fail once the driver has the range.
        auto entry = std::map<void*, Range>{{address, range}}.extract(address);
        DeviceGuard const guard{range.device};
        RelaxedCapture const relaxed;
        auto const result = trimmingIfShort(
            [&]
            {
                return range.isDriverAllocated
                    ? driver().memHostAlloc(&address, range.bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
                    : driver().memHostRegister(
                        address, range.bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
            });
        if (!mOwnsPages && result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY)
        {
            throwDriverError(
                result, formatText("{}, which must be writable host memory with no part pinned already", operation));
        }
        check(result, operation);
        claim.commit();
        if (!mOwnsPages)
        {
            setBorrowed(address, range.bytes, true);
        }
        entry.key() = address;
        std::scoped_lock const lock{mMutex};
        mRanges.insert(std::move(entry));
        return address;
    }

    void remove(void* address)
    {
        if (isDriverClosed())
        {
            return;
        }
        std::unique_lock lock{mMutex};
        auto const entry = mRanges.extract(address);
        lock.unlock();
        if (entry.empty())
        {
            fail("{}: {} is not a live block: it was freed already, or allocated elsewhere", mName, address);
        }
        auto const range = entry.mapped();
        if (!mOwnsPages)
        {
            setBorrowed(address, range.bytes, false);
        }
        releaseOverdue();
        releaseAfter(takeUses(address, range.bytes), [this, address, range] { release(address, range); });
    }

private:
    //! May be tried again after it has thrown.
    void release(void* address, Range range) const
    {
        DeviceGuard const guard{range.device};
        RelaxedCapture const relaxed;
        auto const unpin = range.isDriverAllocated ? driver().memFreeHost : driver().memHostUnregister;
        if (auto const result = unpin(address); result != CUDA_SUCCESS)
        {
            throwDriverError(result, formatText("{}: unpinning {} bytes at {}", mName, range.bytes, address));
        }
        range.unmap(address);
        countUnpinned(mOwnsPages ? range.bytes : pageBytes(address, range.bytes));
    }

    char const* mName;
    bool mOwnsPages;
    std::mutex mMutex;
    std::map<void*, Range> mRanges;
};

// Neither is ever destroyed, so that static buffers and guards are safe at exit.

Registrations& blocks()
{
    static auto& registrations = *new Registrations{"PinnedAllocator", true};
    return registrations;
}

Registrations& guarded()
{
    static auto& registrations = *new Registrations{"PinGuard", false};
    return registrations;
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
    if (bytes > kLargest)
    {
        fail<OutOfMemory>("{}: no machine has so much memory", operation);
    }
    ProfilerRange const range{"pin"};
    releaseOverdue();
    auto const device = ensureContext();
    auto const size = pageBytes(nullptr, bytes);
    PinnedClaim claim{size, operation};
    if (!doAllDevicesUseHostAddresses())
    {
        requireHostRoom(size, trimPinned, operation);
        return blocks().add(nullptr, {.bytes = size, .device = device, .isDriverAllocated = true}, claim, operation);
    }
    auto pages = mapHostPages(size, onFork, numaNodeOf(device), trimPinned, operation);
    blocks().add(pages.get(), {size, device, pages.get_deleter()}, claim, operation);
    return pages.release();
}

void unpinBlock(void* block)
{
    blocks().remove(block);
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

PinGuard::PinGuard(void* address, std::size_t bytes)
{
    checkDevice(0, "PinGuard");
    if (bytes == 0)
    {
        return;
    }
    auto const operation = formatText("PinGuard: pinning {} bytes at {}", bytes, address);
    if (address == nullptr || bytes > kLargest || reinterpret_cast<std::uintptr_t>(address) > kLargest)
    {
        fail("{}: that is no range of memory", operation);
    }
    releaseOverdue();
    PinnedClaim claim{pageBytes(address, bytes), operation};
    guarded().add(address, {bytes, ensureContext()}, claim, operation);
    mAddress = address;
}

PinGuard::PinGuard(PinGuard&& other) noexcept
    : mAddress{std::exchange(other.mAddress, nullptr)}
{
}

PinGuard& PinGuard::operator=(PinGuard&& other) noexcept
{
    auto* const address = std::exchange(other.mAddress, nullptr);
    reset();
    mAddress = address;
    return *this;
}

PinGuard::~PinGuard()
{
    reset();
}

void PinGuard::reset() noexcept
{
    if (auto* const address = std::exchange(mAddress, nullptr))
    {
        detail::logFailure([address] { guarded().remove(address); });
    }
}

} // namespace tensorhold
