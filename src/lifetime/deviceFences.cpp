#include "lifetime/deviceFences.h"

#include "core/fail.h"
#include "device/context.h"
#include "device/steadyCaptures.h"
#include "device/streamState.h"

#include <atomic>

namespace tensorhold
{

bool hasKnownCapture(int device)
{
    if (StreamState::isAnyCapturing(device))
    {
        return true;
    }
    SteadyCaptures const steady;
    return steady.forbidsDevice(device);
}

std::uint64_t drawFenceNumber() noexcept
{
    static std::atomic<std::uint64_t> count{0};
    return ++count;
}

std::shared_ptr<Fence> DeviceFences::of(int device, std::uint64_t newerThan)
{
    if (auto const known = mFences.find(device);
        known != mFences.end() && (known->second.number > newerThan || !known->second.fence))
    {
        return known->second.fence;
    }
    bool const isSafe = mAllowed != For::kNOTHING && !isDriverInherited() && !StreamState::isAnyCapturing(device);
    auto const number = drawFenceNumber();
    return mFences.insert_or_assign(device, NumberedFence{number, isSafe ? Fence::afterDevice(device) : nullptr})
        .first->second.fence;
}

std::shared_ptr<Fence> DeviceFences::forSilentFree(int device, std::uint64_t newerThan)
{
    return mAllowed == For::kALL_MEMORY || mFences.contains(device) ? of(device, newerThan) : nullptr;
}

void awaitAllDevices(char const* operation)
{
    DeviceFences deviceFences;
    for (auto const device : listStartedDevices())
    {
        auto const fence = deviceFences.of(device);
        if (!fence)
        {
            fail("{}: must wait for device {}, but a graph is being captured there", operation, device);
        }
        fence->synchronize();
    }
}

} // namespace tensorhold
