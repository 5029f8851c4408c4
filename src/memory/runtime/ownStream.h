#pragma once

#include "device/capture.h"
#include "device/context.h"
#include "tensorhold/device/cudaStream.h"

#include <utility>

namespace tensorhold
{

//! A new stream for a scope, with its device current, whose work waits for no other and harms no capture.
class OwnStream
{
public:
    explicit OwnStream(int device)
        : mGuard{device}
    {
    }

    OwnStream(OwnStream const&) = delete;
    OwnStream& operator=(OwnStream const&) = delete;

    //! Waits for unfinished work, since after a failure the caller may go on to free the memory that it touches.
    ~OwnStream()
    {
        if (mIsBusy)
        {
            detail::logFailure([this] { finish(); });
        }
    }

    //! The handle, for queueing work that the destructor will wait for.
    [[nodiscard]] CUstream get() const noexcept
    {
        mIsBusy = true;
        return mStream.get();
    }

    void copy(void const* source, void* destination, std::size_t bytes) const
    {
        check(
            driver().memcpyAsync(toDevicePointer(destination), toDevicePointer(source), bytes, get()), "cuMemcpyAsync");
    }

    void finish() const
    {
        mStream.synchronize();
        mIsBusy = false;
    }

private:
    DeviceGuard mGuard;
    RelaxedCapture mRelaxed;
    CudaStream mStream;
    mutable bool mIsBusy{};
};

} // namespace tensorhold
