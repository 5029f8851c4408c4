#pragma once

#include "core/range.h"
#include "device/call.h"
#include "lifetime/deviceFences.h"
#include "tensorhold/device/cudaStream.h"

namespace tensorhold
{

//! A new stream of the highest priority, whose work waits for no other and harms no capture. On a card that is too full
//! for a new stream it is the legacy one, which does wait for others.
[[nodiscard]] inline CudaStream createUrgentStream(int device)
{
    constexpr int kUrgent = -100; // The driver lowers this to the highest priority that the device has.
    DeviceGuard const guard{device};
    RelaxedCapture const relaxed;
    try
    {
        return CudaStream{CU_STREAM_NON_BLOCKING, kUrgent};
    }
    catch (OutOfMemory const&)
    {
        return CudaStream::vouchFor(nullptr, device);
    }
}

//! An urgent stream that knows whether it has unfinished work. Its methods work whatever the current device is.
class OwnStream
{
public:
    explicit OwnStream(int device)
        : mStream{createUrgentStream(device)}
    {
    }

    OwnStream(OwnStream const&) = delete;
    OwnStream& operator=(OwnStream const&) = delete;

    //! Waits for unfinished work, since after a failure the caller may go on to free the memory that it touches.
    ~OwnStream()
    {
        cleanUp([this] { finish(); });
    }

    //! Calls `action` with the handle, for it to queue work.
    template <typename Action>
    void queue(Action const& action)
    {
        DeviceGuard const guard{mStream.getDevice()};
        RelaxedCapture const relaxed;
        mIsBusy = true;
        action(mStream.get());
    }

    void copy(void const* source, void* destination, std::size_t bytes)
    {
        queue(
            [=](CUstream stream)
            {
                check(driver().memcpyAsync(toDevicePointer(destination), toDevicePointer(source), bytes, stream),
                    "cuMemcpyAsync");
            });
    }

    void zero(Range range)
    {
        queue([=](CUstream stream)
            { check(driver().memsetD8Async(range.begin, 0, range.size(), stream), "cuMemsetD8Async"); });
    }

    //! Adds a fence behind the work queued so far, if there is any. If it can get none, it waits for that work.
    void addFenceTo(Fences& fences)
    {
        if (auto fence = mIsBusy ? Fence::afterStream(mStream.get(), mStream.getDevice()) : nullptr)
        {
            fences.push_back(std::move(fence));
            return;
        }
        finish();
    }

    //! Makes its later work wait for what `other` has queued.
    void follow(OwnStream& other)
    {
        Fences fences;
        other.addFenceTo(fences);
        for (auto const& fence : fences)
        {
            queue([&fence](CUstream stream) { fence->holdBack(stream); });
        }
    }

    void finish()
    {
        if (mIsBusy)
        {
            callOn(mStream.getDevice(), "cuStreamSynchronize", driver().streamSynchronize, mStream.get());
            mIsBusy = false;
        }
    }

private:
    CudaStream mStream;
    bool mIsBusy{};
};

} // namespace tensorhold
