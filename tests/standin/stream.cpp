#include "standin/stream.h"

#include "standin/capture.h"
#include "standin/memory.h"

#include <algorithm>
#include <array>
#include <map>

namespace tensorhold::standin
{
namespace
{

constexpr int kGreatestPriority = -5;

struct DeviceStreams
{
    QueueGroup all;
    QueueGroup blocking; //!< The streams that synchronise with the legacy stream, which is not among them.
    StreamPtr legacy;
    std::vector<Point> barriers; //!< All later work waits for these.
    std::map<std::uint64_t, StreamPtr> perThread;
};

struct Streams
{
    std::array<DeviceStreams, kMostDevices> ofDevice;
    Handles<CUstream, Stream> handles;
    //! These are reused at once, to catch code that assumes that a handle always means the same stream.
    std::vector<std::uint64_t> freedHandles;
};

DeviceStreams& streamsOf(Device const& device)
{
    return immortal<Streams>().ofDevice[device.ordinal];
}

StreamPtr makeStream(Stream stream)
{
    auto& siblings = streamsOf(stream.device);
    std::vector groups{&siblings.all};
    if (stream.isBlocking() && !stream.isLegacy)
    {
        groups.push_back(&siblings.blocking);
    }
    stream.queue = std::make_shared<Queue>(std::move(groups));
    return std::make_shared<Stream>(std::move(stream));
}

CUstream create(unsigned int flags, int priority)
{
    need((flags & ~CU_STREAM_NON_BLOCKING) == 0);
    auto stream = makeStream({currentDevice(), flags, std::clamp(priority, kGreatestPriority, 0)});
    auto& streams = immortal<Streams>();
    auto value = nextSerial();
    if (!streams.freedHandles.empty())
    {
        value = streams.freedHandles.back();
        streams.freedHandles.pop_back();
    }
    ++live().streams;
    return streams.handles.add(std::move(stream), value);
}

//! For the calls that a capturing stream does not allow in any mode.
StreamPtr uncaptured(CUstream handle)
{
    auto stream = streamOf(handle);
    if (stream->captured.capture)
    {
        stream->captured.capture->ruin(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return stream;
}

Point markForHost(CUstream handle)
{
    auto const stream = uncaptured(handle);
    auto point = stream->mark();
    checkUnsafeCall();
    return point;
}

void synchronize(Device const& device)
{
    checkNoCaptureOn(device);
    await(endOf(device));
    trimPoolsToThresholds();
}

} // namespace

void Stream::submit(Work work, Point after)
{
    if (captured.capture)
    {
        captured.behind.insert(captured.capture->add(std::move(work)));
        return;
    }
    auto const& siblings = streamsOf(device);
    Point implied;
    if (isLegacy)
    {
        checkLegacyUse(device);
        implied = siblings.blocking.end();
    }
    else if (isBlocking() && siblings.legacy)
    {
        implied = siblings.legacy->queue->end();
    }
    after.insert(after.end(), implied.begin(), implied.end());
    for (auto const& barrier : siblings.barriers)
    {
        after.insert(after.end(), barrier.begin(), barrier.end());
    }
    queue->push(std::move(work), std::move(after));
}

Point Stream::mark()
{
    submit({});
    return queue->end();
}

StreamPtr streamOf(CUstream handle)
{
    bool const isLegacy = handle == nullptr || handle == CU_STREAM_LEGACY;
    if (!isLegacy && handle != CU_STREAM_PER_THREAD)
    {
        return immortal<Streams>().handles.find(handle);
    }
    auto& device = currentDevice();
    auto& stream = isLegacy ? streamsOf(device).legacy : streamsOf(device).perThread[threadSerial()];
    if (!stream)
    {
        stream = makeStream({device, CU_STREAM_DEFAULT, 0, isLegacy});
    }
    return stream;
}

void holdBack(Device const& device, Point const& point)
{
    auto& barriers = streamsOf(device).barriers;
    std::erase_if(barriers, [](Point const& barrier) { return hasPassed(barrier); });
    barriers.push_back(point);
}

Point endOf(Device const& device)
{
    return streamsOf(device).all.end();
}

} // namespace tensorhold::standin

using namespace tensorhold::standin;

CUresult cuStreamCreate(CUstream* stream, unsigned int flags)
{
    return call([&] { out(stream) = create(flags, 0); });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned int flags, int priority)
{
    return call([&] { out(stream) = create(flags, priority); });
}

CUresult cuStreamDestroy(CUstream handle)
{
    return call(
        [&]
        {
            auto& streams = immortal<Streams>();
            leaveCapture(*streams.handles.take(handle));
            streams.freedHandles.push_back(reinterpret_cast<std::uint64_t>(handle));
            --live().streams;
        });
}

CUresult cuStreamGetFlags(CUstream stream, unsigned int* flags)
{
    return call([&] { out(flags) = uncaptured(stream)->flags; });
}

CUresult cuStreamGetPriority(CUstream stream, int* priority)
{
    return call([&] { out(priority) = streamOf(stream)->priority; });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context)
{
    return call([&] { out(context) = streamOf(stream)->device.context(); });
}

CUresult cuStreamGetDevice(CUstream stream, CUdevice* device)
{
    return call([&] { out(device) = uncaptured(stream)->device.ordinal; });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id)
{
    return call([&] { out(id) = uncaptured(stream)->id; });
}

CUresult cuStreamQuery(CUstream stream)
{
    bool passed = false;
    auto const result = call([&] { passed = hasPassed(markForHost(stream)); });
    return result == CUDA_SUCCESS && !passed ? CUDA_ERROR_NOT_READY : result;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return call(
        [&]
        {
            await(markForHost(stream));
            trimPoolsToThresholds();
        });
}

CUresult cuCtxSynchronize()
{
    return call([&] { synchronize(currentDevice()); });
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    return call([&] { synchronize(deviceOf(context)); });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument)
{
    return call(
        [&]
        {
            need(function != nullptr);
            streamOf(stream)->submit(Work{[function, argument](std::uint64_t) { runCallback(function, argument); }});
        });
}
