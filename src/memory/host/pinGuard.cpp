#include "tensorhold/memory/pinned.h"

#include "core/sizeMath.h"
#include "device/call.h"
#include "lifetime/releases.h"
#include "lifetime/useLog.h"
#include "memory/host/pinnedBlock.h"
#include "memory/host/pinnedBudget.h"
#include "memory/runtime/allocationTable.h"
#include "memory/runtime/pressure.h"

#include <utility>

namespace tensorhold
{
namespace
{

AllocationTable& guardedRanges()
{
    static auto& table = *new AllocationTable{"PinGuard"};
    return table;
}

void registerCallersMemory(void* address, std::size_t bytes, int device, std::string const& operation)
{
    DeviceGuard const guard{device};
    RelaxedCapture const relaxed;
    auto const result
        = driver().memHostRegister(address, bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    check(result,
        result == CUDA_ERROR_OUT_OF_MEMORY
            ? operation
            : operation + ", which must be writable host memory with no part pinned already");
}

} // namespace

PinGuard::PinGuard(void* address, std::size_t bytes)
{
    checkDevice(0, "PinGuard");
    if (bytes == 0)
    {
        return;
    }
    auto const operation = formatText("PinGuard: pinning {} bytes at {}", bytes, address);
    if (address == nullptr || bytes > kMostPinnedBytes || toAddress(address) > kMostPinnedBytes)
    {
        fail("{}: that is no range of memory", operation);
    }
    releaseOverdue();
    auto const pageBytes = roundUp(toAddress(address) % hostPageSize() + bytes, hostPageSize());
    PinnedClaim claim{pageBytes, operation};
    auto const device = ensureContext();
    Pressure::retryIfShort(kPinnedShortage, [&] { registerCallersMemory(address, bytes, device, operation); });
    claim.commit();
    setBorrowed(address, bytes, true);
    guardedRanges().add(address, bytes,
        [=]
        {
            setBorrowed(address, bytes, false);
            auto const unpinning = formatText("PinGuard: unpinning {} bytes at {}", bytes, address);
            callOn(device, unpinning.c_str(), driver().memHostUnregister, address);
            countUnpinned(pageBytes);
        });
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
        detail::logFailure([address] { guardedRanges().free(address); });
    }
}

} // namespace tensorhold
