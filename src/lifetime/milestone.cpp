#include "lifetime/milestone.h"

#include <atomic>
#include <utility>

namespace tensorhold
{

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

} // namespace tensorhold
