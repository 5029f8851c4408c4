#pragma once

#include "device/fence.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

namespace tensorhold
{

namespace detail
{

//! What pools know of a stream that tells us, through `close`, when it is about to be destroyed. The state outlives the
//! stream. Thread-safe.
class StreamState : public std::enable_shared_from_this<StreamState>
{
public:
    StreamState(CUstream stream, int device);
    StreamState(StreamState const&) = delete;
    StreamState& operator=(StreamState const&) = delete;
    ~StreamState();

    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

    //! Whether this is the state of `stream`. It is false once closed, since a new stream may have the same handle.
    [[nodiscard]] bool is(CUstream stream, int device) const noexcept
    {
        return mStream == (stream != nullptr ? stream : CU_STREAM_LEGACY) && mDevice == device && !isClosed();
    }

    //! Returns a number that stands for the work queued so far, to give to hasSettled later. It is never 0.
    [[nodiscard]] std::uint64_t getEpoch() const noexcept
    {
        return mEpoch.load(std::memory_order_acquire);
    }

    //! True if a synchronize began after `epoch` was read, and succeeded. Needs no driver call, so it holds for a
    //! stream that has since begun a capture.
    [[nodiscard]] bool hasSettled(std::uint64_t epoch) const noexcept
    {
        return epoch <= mSettled.load(std::memory_order_acquire);
    }

    void synchronize();

    //! Returns a fence that passes once all the work queued so far is done. Returns null while the stream is capturing,
    //! and after a `close` that could not record a fence.
    [[nodiscard]] std::shared_ptr<Fence> fence();

    [[nodiscard]] bool isCapturing();

    //! Whether any stream on `device` that has a StreamState is capturing, even one that no pool has seen.
    [[nodiscard]] static bool isAnyCapturing(int device);

    //! Ends all use of the handle. Call before the stream is destroyed.
    void close();

    [[nodiscard]] bool isClosed() const noexcept
    {
        return mClosed.load(std::memory_order_acquire);
    }

private:
    CUstream mStream;
    int mDevice;
    std::atomic<std::uint64_t> mEpoch{1};
    std::atomic<std::uint64_t> mSettled{0};
    std::atomic<bool> mClosed{false};
    std::mutex mMutex; //!< Keeps the handle alive during fence().
    std::shared_ptr<Fence> mLastFence;
};

} // namespace detail

using detail::StreamState;

} // namespace tensorhold
