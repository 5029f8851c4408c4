#pragma once

#include "device/driver.h"

#include <atomic>
#include <memory>

namespace tensorhold
{

namespace detail
{

//! A point in a device's queued work. It outlives the stream it was taken on. Thread-safe, and harmless to any
//! capture in progress unless a function says otherwise.
class Fence
{
public:
    //! Behind the work queued on `stream`, a stream of `device`. Null if the stream is capturing or under another
    //! thread's CaptureGuard, and for the legacy stream if a blocking stream is.
    [[nodiscard]] static std::shared_ptr<Fence> afterStream(CUstream stream, int device);

    //! Behind all work queued on `device`. Null if any stream of the device is capturing. Unless that capture is
    //! watched or guarded, it is then ruined.
    [[nodiscard]] static std::shared_ptr<Fence> afterDevice(int device);

    //! Blocks the host until the work queued on `device` is done. Unlike a wait for afterDevice, this harms no capture,
    //! not even one that the library has never heard of. But other threads' launches may stall meanwhile.
    static void awaitDevice(int device);

    //! Not yet placed: use the functions above.
    explicit Fence(int device);
    Fence(Fence const&) = delete;
    Fence& operator=(Fence const&) = delete;
    ~Fence();

    [[nodiscard]] bool hasPassed();
    //! Blocks the host.
    void synchronize();
    //! Makes the later work of `stream`, which must not be capturing, wait for this point.
    void holdBack(CUstream stream) const;
    //! Makes all later work on `device` wait for this point. Returns false instead if a stream of that device is
    //! capturing. Unless that capture is watched or guarded, it is then ruined.
    [[nodiscard]] bool holdBackDevice(int device) const;

private:
    int mDevice;
    CUevent mEvent{};
    std::atomic<bool> mPassed{false};
};

} // namespace detail

using detail::Fence;

} // namespace tensorhold
