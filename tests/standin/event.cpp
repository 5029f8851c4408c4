#include "standin/capture.h"
#include "standin/memory.h"

using namespace tensorhold::standin;

namespace
{

struct Event
{
    Device& device;
    unsigned int flags{};
    bool recorded{};
    Point point{};
    CapturePoint captured{};
};

auto& events()
{
    return immortal<Handles<CUevent, Event>>();
}

Event& eventToRecord(CUevent handle, Device const& device)
{
    auto& event = *events().find(handle);
    if (&event.device != &device)
    {
        violate(CUDA_ERROR_INVALID_HANDLE, "the event belongs to another context");
    }
    return event;
}

Point const& pointForHost(CUevent handle)
{
    auto const& event = *events().find(handle);
    if (event.captured.capture)
    {
        event.captured.capture->ruin(CUDA_ERROR_CAPTURED_EVENT);
    }
    checkUnsafeCall();
    return event.point;
}

} // namespace

CUresult cuEventCreate(CUevent* event, unsigned int flags)
{
    return call(
        [&]
        {
            need((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS)) == 0);
            need((flags & CU_EVENT_INTERPROCESS) == 0 || (flags & CU_EVENT_DISABLE_TIMING) != 0);
            out(event) = events().add(std::make_shared<Event>(Event{currentDevice(), flags}));
            ++live().events;
        });
}

CUresult cuEventDestroy(CUevent event)
{
    return call(
        [&]
        {
            events().take(event);
            --live().events;
        });
}

CUresult cuEventRecord(CUevent handle, CUstream streamHandle)
{
    return call(
        [&]
        {
            auto const stream = streamOf(streamHandle);
            auto& event = eventToRecord(handle, stream->device);
            auto const& capture = stream->captured.capture;
            need(!capture || !capture->ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
            event.point = capture ? Point{} : stream->mark();
            event.captured = stream->captured;
            event.recorded = true;
        });
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent handle)
{
    return call(
        [&]
        {
            auto const& device = deviceOf(context);
            auto& event = eventToRecord(handle, device);
            checkNoCaptureOn(device);
            event.point = endOf(device);
            event.captured = {};
            event.recorded = true;
        });
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent handle)
{
    return call(
        [&]
        {
            auto const& device = deviceOf(context);
            checkNoCaptureOn(device);
            holdBack(device, events().find(handle)->point);
        });
}

CUresult cuEventQuery(CUevent event)
{
    bool passed = false;
    auto const result = call([&] { passed = hasPassed(pointForHost(event)); });
    return result == CUDA_SUCCESS && !passed ? CUDA_ERROR_NOT_READY : result;
}

CUresult cuEventSynchronize(CUevent event)
{
    return call(
        [&]
        {
            await(pointForHost(event));
            trimPoolsToThresholds();
        });
}

//! The stand-in's work takes no time.
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end)
{
    return call(
        [&]
        {
            for (auto* const handle : {start, end})
            {
                auto const& event = *events().find(handle);
                need(event.recorded && (event.flags & CU_EVENT_DISABLE_TIMING) == 0, CUDA_ERROR_INVALID_HANDLE);
                need(hasPassed(pointForHost(handle)), CUDA_ERROR_NOT_READY);
            }
            out(milliseconds) = 0;
        });
}

CUresult cuStreamWaitEvent(CUstream streamHandle, CUevent handle, unsigned int flags)
{
    return call(
        [&]
        {
            need(flags == CU_EVENT_WAIT_DEFAULT);
            auto const stream = streamOf(streamHandle);
            auto const& event = *events().find(handle);
            if (event.captured.capture)
            {
                joinCapture(stream, event.captured);
            }
            else if (!stream->captured.capture)
            {
                stream->submit({}, event.point);
            }
            else if (event.recorded)
            {
                stream->captured.capture->ruin(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
            }
        });
}
