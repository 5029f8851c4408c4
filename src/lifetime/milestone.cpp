#include "lifetime/milestone.h"

#include <algorithm>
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

Milestone Milestone::ofSilentFree(int device)
{
    auto milestone = ofDevice(device);
    milestone.mIsSilentFree = true;
    milestone.mFenceNumber = drawFenceNumber();
    return milestone;
}

Milestone Milestone::ofForeignStream(CUstream stream, int device)
{
    auto milestone = ofDevice(device);
    milestone.mFenceNumber = drawFenceNumber();
    milestone.mFence = Fence::afterStream(stream, device);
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

bool Milestone::absorb(Milestone const& other) noexcept
{
    // A fence that is yet to be placed covers everything that is queued by then.
    if (other.wasReached() || (waitsForWholeDevice() && mDevice == other.mDevice))
    {
        mFenceNumber = std::max(mFenceNumber, other.mFenceNumber);
        return true;
    }
    if (wasReached() || (other.waitsForWholeDevice() && mDevice == other.mDevice))
    {
        *this = other;
        return true;
    }
    bool const isOrderUnknown = mFence && other.mFence && (mFenceNumber == 0 || other.mFenceNumber == 0);
    if (isOrderUnknown || mDevice != other.mDevice || mStream != other.mStream || mGraph != other.mGraph)
    {
        return false;
    }
    mEpoch = std::max(mEpoch, other.mEpoch);
    if (mFence && (!other.mFence || other.mFenceNumber > mFenceNumber))
    {
        mFence = other.mFence;
        mFenceNumber = other.mFenceNumber;
    }
    return true;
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
        mFenceNumber = drawFenceNumber();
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
        mFence = mIsSilentFree ? deviceFences.forSilentFree(mDevice, mFenceNumber)
                               : deviceFences.of(mDevice, mFenceNumber);
        mFenceNumber = mFence ? deviceFences.getFenceNumber(mDevice) : mFenceNumber;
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
