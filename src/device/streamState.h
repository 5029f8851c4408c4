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

//! What pools may know of a stream whose end is announced. It outlives the stream. Thread-safe.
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

    //! False once closed, since a new stream may have the handle.
    [[nodiscard]] bool is(CUstream stream, int device) const noexcept
    {
        return mStream == (stream != nullptr ? stream : CU_STREAM_LEGACY) && mDevice == device && !isClosed();
    }

    //! Stands for the work queued so far. Never 0.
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

    //! A fence behind all the work queued so far. Null while the stream is capturing, and after a close that could
    //! place none.
    [[nodiscard]] std::shared_ptr<Fence> fence();

    [[nodiscard]] bool isCapturing();

    //! Asks every stream on `device` that has a state, whether or not a pool has met it.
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
