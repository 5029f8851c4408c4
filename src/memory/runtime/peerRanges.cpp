#include "memory/runtime/peerRanges.h"

#include "core/spinLock.h"
#include "device/driver.h"

#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

struct PeerRanges
{
    std::atomic<bool> wasUsed;
    SpinLock mutex;
    std::map<void const*, std::pair<void const*, int>> byEnd; //!< The beginning and the device.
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
    ranges.byEnd[range.data() + range.size()] = {range.data(), device};
    ranges.wasUsed = true;
}

void removePeerRange(std::span<std::byte const> range) noexcept
{
    if (isDriverInherited())
    {
        return;
    }
    std::scoped_lock const lock{peerRanges().mutex};
    peerRanges().byEnd.erase(range.data() + range.size());
}

int findReachingDevice(void const* address, int owner) noexcept
{
    auto& ranges = peerRanges();
    if (!ranges.wasUsed)
    {
        return owner;
    }
    std::scoped_lock const lock{ranges.mutex};
    auto const found = ranges.byEnd.upper_bound(address);
    return found != ranges.byEnd.end() && found->second.first <= address ? found->second.second : owner;
}

} // namespace tensorhold
