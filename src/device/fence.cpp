#include "device/fence.h"

#include "device/capture.h"
#include "device/context.h"
#include "device/steadyCaptures.h"

#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <vector>

namespace tensorhold
{
namespace
{

//! Spare events of one device. Recording one again does not disturb the waits already queued on it.
struct SpareEvents
{
    static constexpr std::size_t kMost = 256;

    std::mutex mutex;
    std::vector<CUevent> events;
};

SpareEvents& spareEventsOf(int device)
{
    static auto& spares = *new std::vector<SpareEvents>(driverStatus().deviceCount);
    return spares[device];
}

//! True if an event recorded on `stream` would join a capture or ruin one. The legacy stream never captures, but
//! using it ruins the capture of any blocking stream. Asking does no harm.
bool touchesCapture(CUstream stream)
{
    CUstreamCaptureStatus status{};
    auto const result = driver().streamIsCapturing(stream, &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    {
        return true;
    }
    check(result, "cuStreamIsCapturing");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

} // namespace

std::shared_ptr<Fence> Fence::afterStream(CUstream stream, int device)
{
    DeviceGuard const guard{device};
    SteadyCaptures const steady;
    if (steady.forbidsStream(stream) || touchesCapture(stream))
    {
        return nullptr;
    }
    auto fence = std::make_shared<Fence>(device);
    check(driver().eventRecord(fence->mEvent, stream), "cuEventRecord");
    // Another thread may have begun one without a guard. The record did it no harm, but a query would.
    return touchesCapture(stream) ? nullptr : fence;
}

std::shared_ptr<Fence> Fence::afterDevice(int device)
{
    DeviceGuard const guard{device};
    SteadyCaptures const steady;
    // The legacy stream tells of a capture on any blocking stream, even of one that the library has not heard of.
    if (steady.forbidsDevice(device) || touchesCapture(CU_STREAM_LEGACY))
    {
        return nullptr;
    }
    auto fence = std::make_shared<Fence>(device);
    auto const result = driver().ctxRecordEvent(primaryContext(device), fence->mEvent);
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    {
        return nullptr;
    }
    check(result, "cuCtxRecordEvent");
    return fence;
}

void Fence::awaitDevice(int device)
{
    // The driver waits for the device before it unpins memory. That needs no GPU memory, so it works on a full card.
    auto const size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    std::unique_ptr<void, decltype(&std::free)> const page{std::aligned_alloc(size, size), &std::free};
    DeviceGuard const guard{device};
    RelaxedCapture const relaxed;
    check(driver().memHostRegister(page.get(), size, 0), "waiting for the device: cuMemHostRegister");
    check(driver().memHostUnregister(page.get()), "waiting for the device: cuMemHostUnregister");
}

Fence::Fence(int device)
    : mDevice{device}
{
    auto& spares = spareEventsOf(device);
    std::scoped_lock const lock{spares.mutex};
    if (spares.events.empty())
    {
        DeviceGuard const guard{device};
        check(driver().eventCreate(&mEvent, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
        return;
    }
    mEvent = spares.events.back();
    spares.events.pop_back();
}

Fence::~Fence()
{
    cleanUp(
        [this]
        {
            auto& spares = spareEventsOf(mDevice);
            std::scoped_lock const lock{spares.mutex};
            if (spares.events.size() < SpareEvents::kMost)
            {
                spares.events.push_back(mEvent);
                return;
            }
            check(driver().eventDestroy(mEvent), "cuEventDestroy");
        });
}

bool Fence::hasPassed()
{
    if (mPassed.load(std::memory_order_acquire))
    {
        return true;
    }
    RelaxedCapture const relaxed;
    auto const result = driver().eventQuery(mEvent);
    if (result == CUDA_ERROR_NOT_READY)
    {
        return false;
    }
    check(result, "cuEventQuery");
    mPassed.store(true, std::memory_order_release);
    return true;
}

void Fence::synchronize()
{
    if (!mPassed.load(std::memory_order_acquire))
    {
        RelaxedCapture const relaxed;
        check(driver().eventSynchronize(mEvent), "cuEventSynchronize");
        mPassed.store(true, std::memory_order_release);
    }
}

bool Fence::holdBackDevice(int device) const
{
    DeviceGuard const guard{device};
    SteadyCaptures const steady;
    if (steady.forbidsDevice(device) || touchesCapture(CU_STREAM_LEGACY))
    {
        return false;
    }
    auto const result = driver().ctxWaitEvent(primaryContext(device), mEvent);
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    {
        return false;
    }
    check(result, "cuCtxWaitEvent");
    return true;
}

void Fence::holdBack(CUstream stream) const
{
    check(driver().streamWaitEvent(stream, mEvent, CU_EVENT_WAIT_DEFAULT), "cuStreamWaitEvent");
}

} // namespace tensorhold
