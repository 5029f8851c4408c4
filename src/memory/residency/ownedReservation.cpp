#include "memory/residency/ownedReservation.h"

#include "core/fail.h"
#include "device/context.h"
#include "memory/pages/hostPages.h"
#include "memory/pool/owners.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold
{
namespace
{

auto reserveOrWait(
    detail::pool::Pool& pool, std::size_t bytes, std::optional<std::size_t> pageBytes, char const* operation)
{
    try
    {
        return detail::pool::Reservation::reserve(pool, bytes, pageBytes, operation);
    }
    catch (OutOfMemory const&)
    {
        // Reservations that are gone keep their addresses until the work on their pages is done.
        pool.settle(operation);
    }
    return detail::pool::Reservation::reserve(pool, bytes, pageBytes, operation);
}

} // namespace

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
    , mReservation{reserveOrWait(mPool, bytes, pageBytes, operation)}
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
    if (getDevice() >= 0 || !isHostCheckDue(bytes))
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
