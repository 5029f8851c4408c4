#include "memory/residency/ownedReservation.h"

#include "core/fail.h"
#include "device/context.h"
#include "memory/pages/hostPages.h"
#include "memory/pool/owners.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold
{

DevicePool& OwnedReservation::findPool(MemoryType memory, std::optional<int> device, char const* operation)
{
    if (memory == MemoryType::kGPU)
    {
        checkDevice(device.value_or(0), operation);
        return DevicePool::forDevice(device ? *device : ensureContext());
    }
    if (memory != MemoryType::kCPU)
    {
        // Pinned memory would need a registration for each piece, and one transfer may not span two.
        fail("{}: only GPU and CPU memory can gain pages in place, not {}", operation, getMemoryTypeName(memory));
    }
    return detail::pool::processHostPool();
}

OwnedReservation::OwnedReservation(
    DevicePool& pool, std::size_t bytes, std::optional<std::size_t> pageBytes, char const* operation)
    : mPool{detail::pool::Pool::of(pool)}
    , mReservation{detail::pool::Reservation::reserve(mPool, bytes, pageBytes, operation)}
{
}

OwnedReservation::~OwnedReservation()
{
    if (!isInherited())
    {
        detail::logFailure([this] { mReservation->abandon(); });
    }
}

void OwnedReservation::requireHostRoom(std::size_t bytes, char const* operation) const
{
    if (getDevice() >= 0 || bytes < kHostCheckInterval)
    {
        return;
    }
    if (auto const shortage = describeHostShortage(bytes); !shortage.empty())
    {
        fail<OutOfMemory>(
            "{}: out of memory for {} bytes ({}) of CPU memory: {}", operation, bytes, formatByteSize(bytes), shortage);
    }
}

} // namespace tensorhold
