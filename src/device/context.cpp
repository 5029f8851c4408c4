#include "device/context.h"

#include "core/fail.h"
#include "device/barriers.h"
#include "tensorhold/device/device.h"

#include <algorithm>
#include <atomic>
#include <vector>

namespace tensorhold
{

namespace
{

//! Null until a context is asked for.
std::atomic<std::vector<std::atomic<CUcontext>> const*> gContexts{nullptr};

} // namespace

void checkDevice(int device, std::string_view operation)
{
    auto const& status = driverStatus();
    if (status.deviceCount == 0)
    {
        fail("{}: no GPU is available: {}", operation, status.detail);
    }
    if (device < 0 || device >= status.deviceCount)
    {
        fail("{}: there is no device {}; the devices are 0 to {}", operation, device, status.deviceCount - 1);
    }
}

CUcontext primaryContext(int device)
{
    checkDevice(device, "selecting a device");
    static auto& contexts = *new std::vector<std::atomic<CUcontext>>(driverStatus().deviceCount);
    CUcontext context = contexts[device].load(std::memory_order_acquire);
    if (context == nullptr)
    {
        // Racing threads retain the same context twice, which is harmless since it is never released.
        check(driver().devicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
        contexts[device].store(context, std::memory_order_release);
        gContexts = &contexts;
        joinBarriers(device);
    }
    return context;
}

std::vector<int> listUsedDevices()
{
    std::vector<int> devices;
    auto const* const contexts = isDriverClosed() ? nullptr : gContexts.load();
    for (int device = 0; contexts != nullptr && device < std::ssize(*contexts); ++device)
    {
        if ((*contexts)[device] != nullptr)
        {
            devices.push_back(device);
        }
    }
    return devices;
}

std::vector<int> listStartedDevices()
{
    auto const used = listUsedDevices();
    std::vector<int> devices;
    for (int device = 0; !used.empty() && device < driverStatus().deviceCount; ++device)
    {
        int isStarted = std::ranges::binary_search(used, device) ? 1 : 0;
        if (unsigned int flags = 0; isStarted == 0)
        {
            check(driver().devicePrimaryCtxGetState(device, &flags, &isStarted), "cuDevicePrimaryCtxGetState");
        }
        if (isStarted != 0)
        {
            devices.push_back(device);
        }
    }
    return devices;
}

int ensureContext()
{
    CUdevice device = 0;
    auto const result = driver().ctxGetDevice(&device);
    if (result == CUDA_ERROR_INVALID_CONTEXT)
    {
        common::setDevice(0);
        return 0;
    }
    check(result, "cuCtxGetDevice");
    return device;
}

// cuStreamGetDevice would invalidate a capture on the stream, so this goes through the stream's context.
int deviceOfStream(CUstream stream)
{
    CUcontext context{};
    check(driver().streamGetCtx(stream, &context), "cuStreamGetCtx");
    CUcontext previous{};
    check(driver().ctxGetCurrent(&previous), "cuCtxGetCurrent");
    check(driver().ctxSetCurrent(context), "cuCtxSetCurrent");
    CUdevice device{};
    auto const result = driver().ctxGetDevice(&device);
    check(driver().ctxSetCurrent(previous), "cuCtxSetCurrent");
    check(result, "cuCtxGetDevice");
    return device;
}

DeviceGuard::DeviceGuard(int device)
{
    auto* const wanted = primaryContext(device);
    check(driver().ctxGetCurrent(&mPrevious), "cuCtxGetCurrent");
    if (mPrevious != wanted)
    {
        check(driver().ctxSetCurrent(wanted), "cuCtxSetCurrent");
        mSwitched = true;
    }
}

DeviceGuard::~DeviceGuard()
{
    if (mSwitched)
    {
        detail::logFailure([this] { check(driver().ctxSetCurrent(mPrevious), "cuCtxSetCurrent"); });
    }
}

int common::getDeviceCount()
{
    return driverStatus().deviceCount;
}

int common::getDevice()
{
    return ensureContext();
}

void common::setDevice(int device)
{
    checkDevice(device, "setDevice");
    check(driver().ctxSetCurrent(primaryContext(device)), "cuCtxSetCurrent");
}

} // namespace tensorhold
