#include "device/barriers.h"

#include "device/context.h"
#include "device/streamState.h"

#include <deque>
#include <mutex>

namespace tensorhold
{
namespace
{

//! The barriers that may not have passed yet, oldest first.
struct RaisedBarriers
{
    static RaisedBarriers& get()
    {
        static auto& raised = *new RaisedBarriers;
        return raised;
    }

    void add(std::shared_ptr<Fence> const& fence)
    {
        std::scoped_lock const lock{mutex};
        while (!fences.empty() && fences.front()->hasPassed())
        {
            fences.pop_front();
        }
        fences.push_back(fence);
    }

    auto list()
    {
        std::scoped_lock const lock{mutex};
        return fences;
    }

    std::mutex mutex;
    std::deque<std::shared_ptr<Fence>> fences;
};

//! Holding back a whole device would ruin a capture, so during one the host has to wait. Returns false then.
bool holdBackOrWait(Fence& fence, int device)
{
    bool const isHeldBack = !StreamState::isAnyCapturing(device) && fence.holdBackDevice(device);
    if (!isHeldBack)
    {
        fence.synchronize();
    }
    return isHeldBack;
}

} // namespace

void raiseBarrier(std::shared_ptr<Fence> const& fence)
{
    // Listed first, so that a device which another thread starts to use either finds it or is found below.
    if (driverStatus().deviceCount > 1)
    {
        RaisedBarriers::get().add(fence);
    }
    for (auto const device : listStartedDevices())
    {
        if (!holdBackOrWait(*fence, device))
        {
            return;
        }
    }
}

void joinBarriers(int device)
{
    for (auto const& fence : RaisedBarriers::get().list())
    {
        if (!fence->hasPassed())
        {
            holdBackOrWait(*fence, device);
        }
    }
}

} // namespace tensorhold
