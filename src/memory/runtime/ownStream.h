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

    //! After a failure, the memory of what was queued may be freed next.
    ~OwnStream()
    {
        if (mIsBusy)
        {
            detail::logFailure([this] { finish(); });
        }
    }

    //! For queueing work.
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
