#pragma once

#include "device/capture.h"
#include "device/streamState.h"
#include "tensorhold/device/cudaStream.h"

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace tensorhold::detail::pool
{

using Fences = std::vector<std::shared_ptr<Fence>>;

//! True if a fence for the whole of `device` would ruin a capture that the library knows of.
[[nodiscard]] bool hasKnownCapture(int device);

//! Places the fences that cover a whole device, at most one for each device. These ruin any capture in progress, so
//! it asks first. Lives for one look at what has finished, so that its fences are never older than a milestone.
class DeviceFences
{
public:
    //! The memory for which a fence may be placed.
    enum class For : std::uint8_t
    {
        kNOTHING,
        //! All but what a framework has freed. Its own allocator touches the whole device only when it is out of memory
        //! or told to, so its programs may have a capture in progress that the library cannot know of.
        kOWN_MEMORY,
        kALL_MEMORY,
    };

    explicit DeviceFences(For allowed = For::kALL_MEMORY)
        : mAllowed{allowed}
    {
    }

    //! Null if none can be placed now.
    [[nodiscard]] std::shared_ptr<Fence> of(int device);

    //! The same for memory that a framework has freed. A fence that was placed for other memory serves it too.
    [[nodiscard]] std::shared_ptr<Fence> forFramework(int device);

private:
    For mAllowed;
    std::map<int, std::shared_ptr<Fence>> mFences;
};

//! Blocks the host until the work queued so far is done, on every device that the library has used. Throws Error,
//! naming `operation`, during a capture.
void awaitAllDevices(char const* operation);

//! The end of some queued work that memory has to wait for. Where it can be, its fence is placed only when someone
//! asks.
class Milestone
{
public:
    //! Already reached.
    Milestone() = default;

    [[nodiscard]] static Milestone ofStream(std::shared_ptr<StreamState> stream, std::uint64_t epoch);
    //! All work on `device`, unless there is a `fence` that says better.
    [[nodiscard]] static Milestone ofDevice(int device, std::shared_ptr<Fence> fence = nullptr);
    //! All work on `device`, for memory that a framework has freed.
    [[nodiscard]] static Milestone ofFrameworkFree(int device);
    //! Records an event.
    [[nodiscard]] static Milestone ofForeignStream(CUstream stream, int device);
    [[nodiscard]] static Milestone ofGraph(std::shared_ptr<GraphLifetime const> graph);

    //! Says that the work queued on the stream up to now counts too. Only before the fence is placed.
    void extend() noexcept;

    //! For two milestones of one timeline: true if this one is known to cover the other's work. Threads that share a
    //! stream may bring theirs out of order.
    [[nodiscard]] bool covers(Milestone const& other) const noexcept
    {
        return mEpoch >= other.mEpoch;
    }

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
    std::uint64_t mEpoch{}; //!< A known stream's epoch, or for a foreign one a count of all such milestones.
    int mDevice = -1;
    bool mIsFrameworkFree{};
};

//! Whose queued work may still use a block when it is freed.
enum class UsedBy : std::uint8_t
{
    //! That of the freeing stream. Any other use is announced.
    kOWN_STREAM,
    //! That of any stream of the device. A framework whose own allocator reuses a block only on its stream lets
    //! programs leave other uses unannounced, as long as they make that stream wait for them before it writes again.
    kANY_STREAM,
};

//! A sequence of work that runs in order: a stream, or a stream's part in one capture.
class Timeline
{
public:
    enum class Kind : std::uint8_t
    {
        kHOST,    //!< Nothing is ever queued.
        kKNOWN,   //!< A stream that announces its end, so it can be fenced at any time.
        kFOREIGN, //!< A stream that can be touched only during the call that names it.
        kCAPTURE,
    };

    //! Never shared by two timelines while both exist.
    struct Key
    {
        Kind kind{};
        std::uint64_t id{};
        std::uint64_t branch{};

        friend bool operator==(Key const&, Key const&) = default;
        // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is in the code that the compiler writes
        friend std::strong_ordering operator<=>(Key const&, Key const&) = default;
    };

    //! A stream keeps the blocks that only it has used apart from those that any stream may have.
    using LaneKey = std::pair<Key, UsedBy>;

    //! The host's.
    Timeline() = default;

    //! A bare default-stream handle means that of `defaultDevice`.
    Timeline(StreamRef stream, int defaultDevice, UsedBy usedBy = UsedBy::kOWN_STREAM);

    [[nodiscard]] Key getKey() const noexcept
    {
        return mKey;
    }

    [[nodiscard]] LaneKey getLaneKey() const noexcept
    {
        return {mKey, mUsedBy};
    }

    [[nodiscard]] UsedBy getUsedBy() const noexcept
    {
        return mUsedBy;
    }

    //! True if its milestones stand for all work on the device. Marking one then never touches the stream, so the
    //! timeline stays valid after a foreign stream is gone.
    [[nodiscard]] bool spansDevice() const noexcept
    {
        return mUsedBy == UsedBy::kANY_STREAM;
    }

    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

    [[nodiscard]] bool is(Kind kind) const noexcept
    {
        return mKey.kind == kind;
    }

    [[nodiscard]] CUstream getStream() const noexcept
    {
        return mStream;
    }

    //! Null for the host and for a foreign stream, capturing or not.
    [[nodiscard]] StreamState* getState() const noexcept
    {
        return mState.get();
    }

    //! Null unless capturing, and in a ruined capture.
    [[nodiscard]] std::shared_ptr<GraphLifetime const> const& getGraph() const noexcept
    {
        return mGraph;
    }

    //! The end of the work queued so far; for a capture, of its graph's life. For a foreign stream this records an
    //! event, and may be called only during a call that named the stream.
    [[nodiscard]] Milestone mark() const;

    //! The end of the stream's work outside any capture, at a time yet to be chosen. Records nothing.
    [[nodiscard]] Milestone markLater() const;

    //! Makes the stream's later work wait for `fence`. Not for a capture.
    void waitFor(Fence const& fence) const;

private:
    Key mKey;
    CUstream mStream{};
    int mDevice = -1;
    UsedBy mUsedBy = UsedBy::kOWN_STREAM;
    std::shared_ptr<StreamState> mState;
    std::shared_ptr<GraphLifetime const> mGraph;
};

//! The state of `device`'s legacy default stream, which is never destroyed.
[[nodiscard]] StreamState& legacyStreamState(int device);

} // namespace tensorhold::detail::pool
