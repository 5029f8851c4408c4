#pragma once

#include "lifetime/milestone.h"
#include "tensorhold/device/cudaStream.h"

#include <compare>
#include <cstdint>
#include <memory>
#include <utility>

namespace tensorhold
{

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

        //! For uses that stand for all work on a device. No stream has this key.
        [[nodiscard]] static Key ofDevice(int device) noexcept
        {
            return {Kind::kHOST, static_cast<std::uint64_t>(device) + 1};
        }

        //! That of a known stream outside any capture.
        [[nodiscard]] static Key of(StreamState const& stream) noexcept
        {
            return {Kind::kKNOWN, reinterpret_cast<std::uint64_t>(&stream)};
        }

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

} // namespace tensorhold
