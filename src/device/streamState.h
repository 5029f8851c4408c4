#pragma once

#include "device/fence.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

namespace tensorhold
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

    //! Says that a pool has something waiting for the work queued so far.
    void markAwaited() noexcept
    {
        mProgress.store(kAwaited, std::memory_order_release);
    }

    //! True if the stream was synchronised after the last markAwaited. Needs no driver call, so it holds for a stream
    //! that has since begun a capture.
    [[nodiscard]] bool isSettled() const noexcept
    {
        return mProgress.load(std::memory_order_acquire) == kSettled;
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
    // Any other value of mProgress is the ticket of a synchronize in progress.
    static constexpr std::uint64_t kSettled = 0;
    static constexpr std::uint64_t kAwaited = 1;

    CUstream mStream;
    int mDevice;
    std::atomic<std::uint64_t> mProgress{kSettled};
    std::atomic<std::uint64_t> mNextTicket{kAwaited + 1};
    std::atomic<bool> mClosed{false};
    std::mutex mMutex; //!< Keeps the handle alive during fence().
    std::shared_ptr<Fence> mLastFence;
};

} // namespace tensorhold
