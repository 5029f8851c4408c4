#pragma once

#include "tensorhold/core/export.h"
#include "tensorhold/device/cudaEvent.h"

#include <driver_types.h>

#include <memory>

namespace tensorhold
{

class StreamState;

//! Owns or borrows a CUDA stream. Move-only; the source of a move is left as the default stream.
class TENSORHOLD_API CudaStream
{
public:
    //! Creates a stream on the current device.
    explicit CudaStream(unsigned int flags = cudaStreamNonBlocking, int priority = 0);
    //! Adopts or borrows `stream`, which must not be null.
    explicit CudaStream(cudaStream_t stream, int device, bool ownsStream = true);
    //! Borrows `stream` on the current device. Null is the default stream.
    explicit CudaStream(cudaStream_t stream);

    //! Borrows `stream`, with the caller's promise that it outlives the result. Pools then treat it like a stream of
    //! our own, and record no event at each free.
    [[nodiscard]] static CudaStream vouchFor(cudaStream_t stream, int device);

    CudaStream(CudaStream&& other) noexcept;
    CudaStream& operator=(CudaStream&& other) noexcept;
    CudaStream(CudaStream const&) = delete;
    CudaStream& operator=(CudaStream const&) = delete;
    //! Does not wait for the stream's work.
    ~CudaStream();

    [[nodiscard]] cudaStream_t get() const noexcept
    {
        return mStream;
    }

    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

    void synchronize() const;
    void record(CudaEvent::pointer event) const;
    void record(CudaEvent const& event) const;
    void wait(CudaEvent::pointer event) const;
    void wait(CudaEvent const& event) const;

private:
    friend class StreamRef;

    void close() noexcept;

    cudaStream_t mStream{};
    int mDevice{};
    bool mOwnsStream{};
    std::shared_ptr<StreamState> mState; //!< Null unless this object knows when the stream dies.
};

//! A stream as an argument: a CudaStream or a raw handle. Valid only as long as what it was made from.
class StreamRef
{
public:
    //! The default stream.
    StreamRef() = default;

    StreamRef(cudaStream_t stream) noexcept
        : mStream{stream}
    {
    }

    StreamRef(CudaStream const& stream) noexcept
        : mStream{stream.mStream}
        , mState{stream.mState.get()}
        , mDevice{stream.mDevice}
    {
    }

    [[nodiscard]] cudaStream_t get() const noexcept
    {
        return mStream;
    }

    //! -1 for a raw handle.
    [[nodiscard]] int getDevice() const noexcept
    {
        return mDevice;
    }

    //! Null for a foreign stream, which may be destroyed without notice.
    [[nodiscard]] StreamState* getState() const noexcept
    {
        return mState;
    }

private:
    cudaStream_t mStream{};
    StreamState* mState{};
    int mDevice = -1;
};

} // namespace tensorhold
