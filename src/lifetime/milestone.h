#pragma once

#include "device/capture.h"
#include "device/streamState.h"
#include "lifetime/deviceFences.h"

#include <cstdint>
#include <memory>

namespace tensorhold
{

//! The end of some queued work, or of a graph's life, that memory has to wait for. Recording an event takes time, so
//! for a known stream or a whole device the fence is placed only when someone asks whether the work is done.
class Milestone
{
public:
    //! Already reached.
    Milestone() = default;

    [[nodiscard]] static Milestone ofStream(std::shared_ptr<StreamState> stream, std::uint64_t epoch);
    //! All work on `device`, unless there is a `fence` that says better.
    [[nodiscard]] static Milestone ofDevice(int device, std::shared_ptr<Fence> fence = nullptr);
    //! All work on `device`, for memory that was freed without an event. See DeviceFences::For.
    [[nodiscard]] static Milestone ofSilentFree(int device);
    //! Records an event.
    [[nodiscard]] static Milestone ofForeignStream(CUstream stream, int device);
    [[nodiscard]] static Milestone ofGraph(std::shared_ptr<GraphLifetime const> graph);

    //! Says that the work queued on the stream up to now counts too. Only before the fence is placed.
    void extend() noexcept;

    //! For two milestones of one timeline, of which either may be the later: makes this one stand for the work of both.
    //! Returns false, and changes nothing, if neither covers the other.
    [[nodiscard]] bool absorb(Milestone const& other) noexcept;

    //! True if a synchronisation has shown a stream's milestone to be reached.
    [[nodiscard]] bool hasSettled() const noexcept
    {
        return mStream && mStream->hasSettled(mEpoch);
    }

    //! The stream whose fence is yet to be placed, if any.
    [[nodiscard]] StreamState* getUnfencedStream() const noexcept
    {
        return mFence ? nullptr : mStream.get();
    }

    //! Places a stream's fence now, so that it does not land behind later work.
    void place();

    //! The fence, placed if it can be. Null if the milestone is a graph's, is known to be reached, or cannot get one.
    [[nodiscard]] std::shared_ptr<Fence> fence(DeviceFences& deviceFences);

    [[nodiscard]] bool poll(DeviceFences& deviceFences);

    //! True if a wait for the whole device has covered it, `fenceNumber` having been drawn just before that wait.
    [[nodiscard]] bool isCoveredByWait(std::uint64_t fenceNumber) const noexcept
    {
        return mIsSilentFree && mFenceNumber < fenceNumber;
    }

    //! What the last poll found.
    [[nodiscard]] bool wasReached() const noexcept
    {
        return !mGraph && mDevice < 0;
    }

    [[nodiscard]] bool mayGetMoreWork() const noexcept
    {
        return mStream && !mStream->isClosed();
    }

    [[nodiscard]] bool waitsForGraph() const noexcept
    {
        return mGraph && !mGraph->isGone();
    }

    [[nodiscard]] bool waitsForWholeDevice() const noexcept
    {
        return mDevice >= 0 && !mStream && !mFence;
    }

    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

private:
    std::shared_ptr<StreamState> mStream;
    std::shared_ptr<Fence> mFence;
    std::shared_ptr<GraphLifetime const> mGraph;
    std::uint64_t mEpoch{}; //!< A known stream's.
    //! See drawFenceNumber. 0 for a fence that the caller brought. Without a fence, only a higher number will do.
    std::uint64_t mFenceNumber{};
    int mDevice = -1;
    bool mIsSilentFree{};
};

} // namespace tensorhold
