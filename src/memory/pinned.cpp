#include "tensorhold/memory/pinned.h"

#include "core/fail.h"
#include "core/profilerRange.h"
#include "device/context.h"
#include "memory/pinnedBlock.h"
#include "memory/pinnedBudget.h"
#include "memory/tags/ledger.h"
#include "memory/uses.h"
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

//! The live ranges that one kind of owner has registered with the driver.
class Registrations
{
public:
    Registrations(char const* name, bool ownsPages)
        : mName{name}
        , mOwnsPages{ownsPages}
    {
    }

    void add(void* address, std::size_t bytes, int device, PinnedClaim& claim, std::string_view operation,
        Unmap unmap = {})
    {
        // Made first, so that nothing can fail once the driver has the range.
        std::map<void*, Range> entry{{address, {bytes, device, unmap}}};
        DeviceGuard const guard{device};
        RelaxedCapture const relaxed;
        auto const result
            = driver().memHostRegister(address, bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
        if (!mOwnsPages && result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY)
        {
            throwDriverError(
                result, formatText("{}, which must be writable host memory with no part pinned already", operation));
        }
        check(result, operation);
        claim.commit();
        if (!mOwnsPages)
        {
            setBorrowed(address, bytes, true);
        }
        std::scoped_lock const lock{mMutex};
        mRanges.merge(entry);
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
    struct Range
    {
        std::size_t bytes;
        int device;
        Unmap unmap;
    };

    //! May be tried again after it has thrown.
    void release(void* address, Range range) const
    {
        DeviceGuard const guard{range.device};
        RelaxedCapture const relaxed;
        if (auto const result = driver().memHostUnregister(address); result != CUDA_SUCCESS)
        {
            throwDriverError(result, formatText("{}: unpinning {} bytes at {}", mName, range.bytes, address));
        }
        range.unmap(address);
        countUnpinned(pageBytes(address, range.bytes));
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
    auto pages = mapHostPages(size, onFork, numaNodeOf(device), trimPinned, operation);
    blocks().add(pages.get(), size, device, claim, operation, pages.get_deleter());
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
    guarded().add(address, bytes, ensureContext(), claim, operation);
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
