#pragma once

#include "device/capture.h"
#include "device/context.h"
#include "device/streamState.h"
#include "lifetime/timeline.h"
#include "tensorhold/core/log.h"
#include "tensorhold/core/memoryType.h"
#include "tensorhold/device/cudaStream.h"

#include <functional>
#include <optional>

namespace tensorhold
{

//! The stream of one call, with its device current.
class StreamScope
{
public:
    explicit StreamScope(StreamRef stream);

    [[nodiscard]] StreamRef getRef() const noexcept
    {
        return mStream;
    }

    [[nodiscard]] CUstream get() const noexcept
    {
        return mStream.get();
    }

    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

    [[nodiscard]] bool isCapturing() const noexcept
    {
        return mIsCapturing;
    }

    //! Does no harm to another stream's capture. This one must not be capturing.
    void synchronize() const;

    //! Keeps the block that contains `address` from reuse and release until the work queued so far is done or, in a
    //! capture, until the graph is gone. No work may be queued between two calls.
    void announceUse(void const* address, MemoryType memory) const;

    //! Runs `queue`, which queues work, and `announce`, which announces its uses. Even if this throws, no such work is
    //! left unannounced.
    template <typename Announce, typename Queue>
    void queueUsing(Announce const& announce, Queue const& queue) const
    {
        if (mIsCapturing)
        {
            // Announce first, since a captured node can be neither waited for nor taken back if that fails. The use
            // lasts as long as the graph, so it covers the work that is queued after it.
            announce();
            queue();
            return;
        }
        try
        {
            queue();
            announce();
        }
        catch (...)
        {
            detail::logFailure([this] { synchronize(); });
            throw;
        }
    }

    //! Runs `queue` with a stream of `device`, whose work takes its place in this one's order. -1 is any device.
    //! Throws Error in a capture if that has to be another stream.
    template <typename Queue>
    void onStreamOf(int device, Queue const& queue) const
    {
        if (device < 0 || device == mDevice)
        {
            queue(*this);
        }
        else
        {
            onHelperStream(device, queue);
        }
    }

private:
    void onHelperStream(int device, std::function<void(StreamScope const&)> const& queue) const;
    //! Records the use. Returns true if it has no fence yet, and so also covers the stream's later work.
    bool announceAnew(void const* address, MemoryType memory) const;

    StreamRef mStream;
    int mDevice;
    DeviceGuard mGuard;
    bool mIsCapturing;
    StreamState* mState; //!< Null for a foreign stream.
    //! The stream's position at the first announceUse. Later ones share it, so that a foreign stream gets one event.
    mutable std::optional<std::pair<Timeline, Milestone>> mMarked;
};

} // namespace tensorhold
