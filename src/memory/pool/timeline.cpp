#include "memory/pool/timeline.h"

#include "core/fail.h"
#include "device/context.h"
#include "device/steadyCaptures.h"

#include <pthread.h>

#include <optional>
#include <utility>
#include <vector>

namespace tensorhold::detail::pool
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

std::shared_ptr<Fence> DeviceFences::of(int device)
{
    if (auto const known = mFences.find(device); known != mFences.end())
    {
        return known->second;
    }
    bool const isSafe = mAllowed != For::kNOTHING && !isDriverInherited() && !StreamState::isAnyCapturing(device);
    return mFences.emplace(device, isSafe ? Fence::afterDevice(device) : nullptr).first->second;
}

std::shared_ptr<Fence> DeviceFences::forFramework(int device)
{
    return mAllowed == For::kALL_MEMORY || mFences.contains(device) ? of(device) : nullptr;
}

void awaitAllDevices(char const* operation)
{
    DeviceFences deviceFences;
    for (auto const device : listUsedDevices())
    {
        auto const fence = deviceFences.of(device);
        if (!fence)
        {
            fail("{}: must wait for device {}, but a graph is being captured there", operation, device);
        }
        fence->synchronize();
    }
}

Milestone Milestone::ofStream(std::shared_ptr<StreamState> stream, std::uint64_t epoch)
{
    auto milestone = ofDevice(stream->getDevice());
    milestone.mStream = std::move(stream);
    milestone.mEpoch = epoch;
    return milestone;
}

Milestone Milestone::ofDevice(int device, std::shared_ptr<Fence> fence)
{
    Milestone milestone;
    milestone.mDevice = device;
    milestone.mFence = std::move(fence);
    return milestone;
}

Milestone Milestone::ofFrameworkFree(int device)
{
    auto milestone = ofDevice(device);
    milestone.mIsFrameworkFree = true;
    return milestone;
}

Milestone Milestone::ofForeignStream(CUstream stream, int device)
{
    // Drawn between the caller's work and the event, so an event with a higher count is behind that work too.
    static std::atomic<std::uint64_t> count{0};
    auto const epoch = ++count;
    auto milestone = ofDevice(device, Fence::afterStream(stream, device));
    milestone.mEpoch = epoch;
    return milestone;
}

Milestone Milestone::ofGraph(std::shared_ptr<GraphLifetime const> graph)
{
    Milestone milestone;
    milestone.mGraph = std::move(graph);
    return milestone;
}

void Milestone::extend() noexcept
{
    if (mStream)
    {
        mEpoch = mStream->getEpoch();
    }
}

void Milestone::place()
{
    if (!mStream)
    {
        return;
    }
    if (hasSettled())
    {
        *this = {};
    }
    else if (!mFence)
    {
        // Read first: only a stream that was closed before the attempt is known never to give a fence.
        bool const wasClosed = mStream->isClosed();
        mFence = mStream->fence();
        if (!mFence && wasClosed)
        {
            mStream.reset();
        }
    }
}

std::shared_ptr<Fence> Milestone::fence(DeviceFences& deviceFences)
{
    place();
    if (waitsForWholeDevice())
    {
        mFence = mIsFrameworkFree ? deviceFences.forFramework(mDevice) : deviceFences.of(mDevice);
    }
    return mFence;
}

bool Milestone::poll(DeviceFences& deviceFences)
{
    auto const placed = fence(deviceFences);
    if (placed ? placed->hasPassed() : mGraph && mGraph->isGone())
    {
        *this = {};
    }
    return wasReached();
}

Timeline::Timeline(StreamRef stream, int defaultDevice, UsedBy usedBy)
    : mStream{stream.get()}
    , mDevice{stream.getDevice() >= 0 ? stream.getDevice() : defaultDevice}
    , mUsedBy{usedBy}
{
    std::optional<DeviceGuard> guard;
    if (mStream == CU_STREAM_PER_THREAD)
    {
        guard.emplace(mDevice);
    }
    if (auto* const state = isLegacyStream(mStream) ? &legacyStreamState(mDevice) : detail::stateOf(stream))
    {
        mState = state->shared_from_this();
    }

    // The order matters: asking a capturing stream for its id or device ruins the capture.
    std::optional<SteadyCaptures> steady;
    if (!mState)
    {
        steady.emplace();
    }
    if ((steady && steady->forbidsStream(mStream)) || isCapturing(mStream))
    {
        steady.reset();
        mGraph = GraphLifetime::of(mStream);
        auto const branch = guard ? pthread_self() : reinterpret_cast<std::uint64_t>(mStream);
        mKey = {Kind::kCAPTURE, reinterpret_cast<std::uint64_t>(mGraph.get()), branch};
    }
    else if (mState)
    {
        mKey = {Kind::kKNOWN, reinterpret_cast<std::uint64_t>(mState.get())};
    }
    else
    {
        // The handle is no identity: a new stream may get that of a destroyed one whose work still runs.
        unsigned long long id{};
        check(driver().streamGetId(mStream, &id), "cuStreamGetId");
        if (stream.getDevice() < 0 && driverStatus().deviceCount > 1)
        {
            check(driver().streamGetDevice(mStream, &mDevice), "cuStreamGetDevice");
        }
        mKey = {Kind::kFOREIGN, id};
    }
}

Milestone Timeline::mark() const
{
    if (is(Kind::kCAPTURE))
    {
        return Milestone::ofGraph(mGraph);
    }
    return is(Kind::kFOREIGN) && !spansDevice() ? Milestone::ofForeignStream(mStream, mDevice) : markLater();
}

Milestone Timeline::markLater() const
{
    if (spansDevice())
    {
        return Milestone::ofFrameworkFree(mDevice);
    }
    return mState ? Milestone::ofStream(mState, mState->getEpoch()) : Milestone::ofDevice(mDevice);
}

void Timeline::waitFor(Fence const& fence) const
{
    DeviceGuard const guard{mDevice};
    fence.holdBack(mStream);
}

StreamState& legacyStreamState(int device)
{
    static auto const& states = *[]
    {
        auto* const all = new std::vector<std::shared_ptr<StreamState>>;
        all->reserve(driverStatus().deviceCount);
        for (int index = 0; index < driverStatus().deviceCount; ++index)
        {
            all->push_back(std::make_shared<StreamState>(CU_STREAM_LEGACY, index));
        }
        return all;
    }();
    return *states[device];
}

} // namespace tensorhold::detail::pool
