#pragma once

#include "tensorhold/device/cudaStream.h"

#include <chrono>
#include <memory>

namespace tensorhold::test
{

//! Holds up the work queued on a stream from now on, until released or destroyed. If that has not happened after
//! 20 seconds, something is waiting for the stream: the gate then opens and fails the test.
//!
//! On the real driver cuMemFree, cuMemFreeHost and cuCtxSynchronize wait for every stream, so release first.
class StreamGate
{
public:
    explicit StreamGate(StreamRef stream);
    StreamGate(StreamGate const&) = delete;
    StreamGate& operator=(StreamGate const&) = delete;
    ~StreamGate();

    //! Makes no driver call, and does not wait for the stream.
    void release();
    //! Releases from another thread. To show that a call waits, make it next and then expect isReleased.
    void releaseAfter(std::chrono::milliseconds delay = std::chrono::milliseconds{30});
    [[nodiscard]] bool isReleased() const;

private:
    class Impl;

    std::unique_ptr<Impl> mImpl;
};

//! A new non-blocking stream on the current device, behind a gate. Destruction releases it and waits for its work.
class BlockedStream
{
public:
    BlockedStream();
    BlockedStream(BlockedStream const&) = delete;
    BlockedStream& operator=(BlockedStream const&) = delete;
    ~BlockedStream();

    [[nodiscard]] CudaStream const& stream() const noexcept
    {
        return *mStream;
    }

    //! For a BufferManager.
    [[nodiscard]] std::shared_ptr<CudaStream> const& shared() const noexcept
    {
        return mStream;
    }

    [[nodiscard]] cudaStream_t get() const noexcept
    {
        return mStream->get();
    }

    operator StreamRef() const noexcept
    {
        return *mStream;
    }

    void release()
    {
        mGate.release();
    }

    void releaseAfter(std::chrono::milliseconds delay = std::chrono::milliseconds{30})
    {
        mGate.releaseAfter(delay);
    }

    [[nodiscard]] bool isReleased() const
    {
        return mGate.isReleased();
    }

private:
    std::shared_ptr<CudaStream> mStream;
    StreamGate mGate;
};

} // namespace tensorhold::test
