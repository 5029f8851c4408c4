#include "standin/capture.h"

#include <algorithm>
#include <utility>

namespace tensorhold::standin
{
namespace
{

thread_local CUstreamCaptureMode tMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

auto& activeCaptures()
{
    return immortal<std::vector<std::shared_ptr<Capture>>>();
}

void ruinWhere(CUresult result, std::function<bool(Capture const&)> const& forbids)
{
    bool found = false;
    for (auto const& capture : activeCaptures())
    {
        if (forbids(*capture))
        {
            capture->ruined = found = true;
        }
    }
    need(!found, result);
}

bool blocksLegacyStream(Capture const& capture, Device const& device)
{
    return std::ranges::any_of(
        capture.streams, [&](auto const& stream) { return &stream->device == &device && stream->isBlocking(); });
}

void finish(std::shared_ptr<Capture> const& capture)
{
    for (auto const& stream : std::exchange(capture->streams, {}))
    {
        stream->captured = {};
    }
    std::erase(activeCaptures(), capture);
}

CUresult verdictOn(Capture const& capture)
{
    if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture.thread != threadSerial())
    {
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    }
    if (capture.ruined)
    {
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    bool const joined = capture.streams.front()->captured.behind.size() == graphOf(capture.graph).nodes.size();
    return joined ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

CUstreamCaptureStatus statusOf(Stream const& stream)
{
    for (auto const& capture : activeCaptures())
    {
        need(!stream.isLegacy || !blocksLegacyStream(*capture, stream.device), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    if (!stream.captured.capture)
    {
        return CU_STREAM_CAPTURE_STATUS_NONE;
    }
    return stream.captured.capture->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

bool isMode(CUstreamCaptureMode mode)
{
    return mode <= CU_STREAM_CAPTURE_MODE_RELAXED;
}

} // namespace

std::size_t Capture::add(Work work) const
{
    need(!ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    auto& nodes = graphOf(graph).nodes;
    nodes.push_back(std::move(work));
    return nodes.size() - 1;
}

void Capture::ruin(CUresult result)
{
    ruined = true;
    refuse(result);
}

void joinCapture(StreamPtr const& stream, CapturePoint const& event)
{
    auto& capture = *event.capture;
    need(!capture.streams.empty());
    need(!capture.ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (stream->isLegacy)
    {
        capture.ruin(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    auto& own = stream->captured;
    if (!own.capture)
    {
        own.capture = event.capture;
        capture.streams.push_back(stream);
    }
    else if (own.capture != event.capture)
    {
        own.capture->ruined = true;
        capture.ruin(CUDA_ERROR_STREAM_CAPTURE_MERGE);
    }
    own.behind.insert(event.behind.begin(), event.behind.end());
}

void leaveCapture(Stream const& stream)
{
    auto const capture = stream.captured.capture;
    if (capture && capture->streams.front().get() == &stream)
    {
        finish(capture);
        destroyGraph(capture->graph);
    }
}

void checkUnsafeCall()
{
    ruinWhere(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        [](Capture const& capture)
        {
            if (capture.thread == threadSerial())
            {
                return tMode != CU_STREAM_CAPTURE_MODE_RELAXED && capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
            }
            return tMode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        });
}

void checkLegacyUse(Device const& device)
{
    ruinWhere(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
        [&](Capture const& capture) { return blocksLegacyStream(capture, device); });
}

void checkNoCaptureOn(Device const& device)
{
    ruinWhere(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        [&](Capture const& capture) {
            return std::ranges::any_of(capture.streams, [&](auto const& stream) { return &stream->device == &device; });
        });
}

} // namespace tensorhold::standin

using namespace tensorhold::standin;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode)
{
    return call(
        [&]
        {
            need(isMode(out(mode)));
            std::swap(tMode, *mode);
        });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
    return call(
        [&]
        {
            auto const stream = streamOf(handle);
            need(isMode(mode));
            need(!stream->isLegacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            need(!stream->captured.capture, CUDA_ERROR_ILLEGAL_STATE);
            stream->captured.capture = std::make_shared<Capture>(Capture{mode, createGraph(), {stream}});
            activeCaptures().push_back(stream->captured.capture);
        });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph)
{
    return call(
        [&]
        {
            auto const stream = streamOf(handle);
            auto const capture = stream->captured.capture;
            out(graph) = nullptr;
            need(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
            if (capture->streams.front() != stream)
            {
                capture->ruin(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
            }
            auto const verdict = verdictOn(*capture);
            finish(capture);
            if (verdict != CUDA_SUCCESS)
            {
                destroyGraph(capture->graph);
                refuse(verdict);
            }
            *graph = capture->graph;
        });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status)
{
    return call([&] { out(status) = statusOf(*streamOf(stream)); });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
    CUgraphNode const** dependencies, CUgraphEdgeData const** edges, std::size_t* dependencyCount)
{
    return call(
        [&]
        {
            if (dependencies != nullptr || edges != nullptr || dependencyCount != nullptr)
            {
                violate(CUDA_ERROR_NOT_SUPPORTED, "the stand-in has no node handles");
            }
            auto const stream = streamOf(handle);
            out(status) = statusOf(*stream);
            if (*status == CU_STREAM_CAPTURE_STATUS_ACTIVE && id != nullptr)
            {
                *id = stream->captured.capture->id;
            }
            if (*status == CU_STREAM_CAPTURE_STATUS_ACTIVE && graph != nullptr)
            {
                *graph = stream->captured.capture->graph;
            }
        });
}
