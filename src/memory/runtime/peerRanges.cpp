#include "memory/runtime/peerRanges.h"

#include "core/spinLock.h"
#include "device/driver.h"
#include "memory/runtime/addressMap.h"

#include <mutex>

namespace tensorhold
{
namespace
{

struct PeerRanges
{
    std::atomic<bool> wasUsed; //!< Spares the lock in a process that has never opened such memory.
    SpinLock mutex;
    AddressMap<int> devices;
};

PeerRanges& peerRanges()
{
    static auto& ranges = *new PeerRanges{};
    return ranges;
}

} // namespace

void addPeerRange(std::span<std::byte const> range, int device)
{
    auto& ranges = peerRanges();
    std::scoped_lock const lock{ranges.mutex};
    ranges.devices.insert({toAddress(range.data()), toAddress(range.data() + range.size())}, device);
    ranges.wasUsed = true;
}

void removePeerRange(std::span<std::byte const> range) noexcept
{
    if (isDriverInherited())
    {
        return;
    }
    std::scoped_lock const lock{peerRanges().mutex};
    peerRanges().devices.extract(toAddress(range.data()));
}

int findReachingDevice(void const* address, int owner) noexcept
{
    auto& ranges = peerRanges();
    if (!ranges.wasUsed)
    {
        return owner;
    }
    std::scoped_lock const lock{ranges.mutex};
    auto const* const found = ranges.devices.find(toAddress(address));
    return found != nullptr ? found->value : owner;
}

} // namespace tensorhold
