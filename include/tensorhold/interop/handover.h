#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/tensor/tensorRef.h"

#include <memory>
#include <optional>

//! \file
//! Stream order and lifetime of memory that is shared with another library. Nothing here blocks the host unless it says
//! so. A bare default-stream handle means that of the current device.

namespace tensorhold
{

namespace detail
{
class Fence;
} // namespace detail

//! Makes the later work of `consumer` wait for the work queued on `producer` so far. A capture cannot wait for work
//! outside it, so that is left to whoever launches the graph. Throws Error if only `producer` is capturing.
TENSORHOLD_API void orderStreams(StreamRef producer, StreamRef consumer);

//! The end of some queued work. Each copy is for one thread at a time.
class TENSORHOLD_API StreamMark
{
public:
    //! Already reached.
    StreamMark() = default;

    //! Records an event, so the stream may be destroyed afterwards. Already reached if the stream is capturing.
    [[nodiscard]] static StreamMark now(StreamRef stream);
    //! Makes no driver call, and covers later work too. `stream` must outlive the mark.
    [[nodiscard]] static StreamMark following(StreamRef stream) noexcept;

    //! As orderStreams.
    void holdBack(StreamRef consumer) const;
    //! Blocks the host. Throws Error if the stream that it follows is capturing.
    void synchronize() const;

private:
    friend TENSORHOLD_API void keepUntil(std::shared_ptr<void const> owner, StreamMark const& mark);

    std::optional<StreamRef> mFollowed;
    std::shared_ptr<detail::Fence> mFence;
    int mDevice = -1; //!< That of the fence.
};

//! Keeps the owner of another library's memory until the mark's work is done.
TENSORHOLD_API void keepUntil(std::shared_ptr<void const> owner, StreamMark const& mark);
//! Keeps the owner of another library's memory until all work that is now queued on `device` is done.
TENSORHOLD_API void keepUntilIdle(std::shared_ptr<void const> owner, int device);

//! Drops kept owners whose work is done. With `wait`, blocks the host and drops them all. For an owner that waits for a
//! whole device it records an event that ruins any capture in progress that Tensorhold has not been used in.
//! An allocation of GPU or pooled memory that runs short does the same with `wait`, so a deleter may run on any
//! allocating thread.
TENSORHOLD_API void releaseKept(bool wait = false);

namespace detail
{

//! Says that `consumer`, or any stream if absent, may use the memory until it is freed. Does nothing unless the memory
//! is in a DevicePool. A bare handle may be destroyed before the free.
TENSORHOLD_API void beginLoan(TensorRef const& ref, std::optional<StreamRef> consumer);

//! Says that any work queued on `device` so far may use the memory. Does nothing unless that is pinned or managed.
TENSORHOLD_API void endLoan(TensorRef const& ref, int device);

[[nodiscard]] TENSORHOLD_API int getStreamDevice(StreamRef stream);

//! Also true while a ruined capture waits to be ended.
[[nodiscard]] TENSORHOLD_API bool isStreamCapturing(StreamRef stream);

} // namespace detail

} // namespace tensorhold
