#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaEvent.h"

#include <driver_types.h>

#include <memory>

// A source compiled with `--default-stream per-thread` means its thread's stream by null, and the library means the
// legacy one, so constructors translate there. Their tag keeps the linker from taking them for those of other sources.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#include "tensorhold/device/device.h"
#endif

namespace tensorhold
{

class StreamRef;

namespace detail
{

class StreamState;

//! Null for a foreign stream, which may be destroyed without notice.
[[nodiscard]] inline StreamState* stateOf(StreamRef stream) noexcept;

} // namespace detail

//! Owns or borrows a CUDA stream. Move-only; the source of a move is left as the default stream.
class TENSORHOLD_API CudaStream
{
public:
    //! Creates a stream on the current device.
    explicit CudaStream(unsigned int flags = cudaStreamNonBlocking, int priority = 0);
    //! Adopts or borrows `stream`, which must not be null.
    explicit CudaStream(cudaStream_t stream, int device, bool ownsStream = true);
    //! Borrows `stream` on the current device. Null is the default stream.
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    [[gnu::abi_tag("perThread")]] explicit CudaStream(cudaStream_t stream)
        : CudaStream{stream != nullptr ? stream : cudaStreamPerThread, common::getDevice(), false}
    {
    }
#else
    explicit CudaStream(cudaStream_t stream);
#endif

    //! Borrows `stream`, with the caller's promise that it outlives the result. Pools then treat it like an owned
    //! one, and need neither its id nor an event at a free. Null is the legacy stream.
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
    std::shared_ptr<detail::StreamState> mState; //!< Null unless this object knows when the stream dies.
};

//! A stream as an argument: a CudaStream or a raw handle. Valid only as long as what it was made from.
class StreamRef
{
public:
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    [[gnu::abi_tag("perThread")]] StreamRef(cudaStream_t stream = nullptr) noexcept
        : mStream{stream != nullptr ? stream : cudaStreamPerThread}
    {
    }
#else
    //! The default stream.
    StreamRef() = default;

    StreamRef(cudaStream_t stream) noexcept
        : mStream{stream}
    {
    }
#endif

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

private:
    friend detail::StreamState* detail::stateOf(StreamRef stream) noexcept;

    cudaStream_t mStream{};
    detail::StreamState* mState{};
    int mDevice = -1;
};

inline detail::StreamState* detail::stateOf(StreamRef stream) noexcept
{
    return stream.mState;
}

} // namespace tensorhold
