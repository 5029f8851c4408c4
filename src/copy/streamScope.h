#pragma once

#include "device/capture.h"
#include "device/context.h"
#include "device/streamState.h"
#include "tensorhold/core/log.h"
#include "tensorhold/core/memoryType.h"
#include "tensorhold/device/cudaStream.h"

#include <functional>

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
    //! capture, until the graph is gone.
    void announceUse(void const* address, MemoryType memory) const;

    //! Runs `queue`, which queues work, and `announce`, which announces its uses. Even if this throws, no such work is
    //! left unannounced.
    template <typename Announce, typename Queue>
    void queueUsing(Announce const& announce, Queue const& queue) const
    {
        if (mIsCapturing)
        {
            // A captured node can be neither waited for nor taken back, and a graph's life does not depend on the
            // order.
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
            logFailure([this] { synchronize(); });
            throw;
        }
    }

    //! Runs `queue` with a stream of `device` that any thread can name, and whose work takes its place in this one's
    //! order. Throws Error in a capture if that has to be another stream.
    void onSharedStreamOf(int device, std::function<void(StreamScope const&)> const& queue) const;

    //! The same for work that only this thread queues. -1 is any device.
    template <typename Queue>
    void onStreamOf(int device, Queue const& queue) const
    {
        device < 0 || device == mDevice ? queue(*this) : onSharedStreamOf(device, queue);
    }

private:
    StreamRef mStream;
    int mDevice;
    DeviceGuard mGuard;
    bool mIsCapturing;
    StreamState* mState; //!< Null for a foreign stream.
};

} // namespace tensorhold
