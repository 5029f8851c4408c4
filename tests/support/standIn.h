#pragma once

#include "standin/control.h"
#include "support/gpu.h"

#include <functional>
#include <iosfwd>

// Control of the stand-in driver. On the real driver everything here but takeViolations throws, so begin the test
// with SKIP_UNLESS_STAND_IN. Functions are named as in the driver's manual: "cuMemAlloc", not "cuMemAlloc_v2".

namespace tensorhold::standin
{
std::ostream& operator<<(std::ostream& out, LiveObjects const& live);
} // namespace tensorhold::standin

namespace tensorhold::test
{

using standin::DeviceTraits;
using standin::LiveObjects;

//! Compare two of these to find leaks. The library keeps spare events, and the process's pools keep their pages.
[[nodiscard]] LiveObjects liveObjects();

//! Calls of `function`, or of all functions, by all threads so far.
[[nodiscard]] std::uint64_t callCount(std::string_view function = {});

//! The driver's rules that were broken since the last call. Any that a test does not take fail it.
[[nodiscard]] std::vector<std::string> takeViolations();

//! Makes one driver call of this thread return an error and do nothing. Calls that the support library makes for
//! itself are not counted.
class InjectedFault
{
public:
    //! Fails the `nth` call from now, counting from 1; with `function`, the `nth` call of that function.
    explicit InjectedFault(std::size_t nth, std::string_view function = {}, CUresult result = CUDA_ERROR_UNKNOWN);
    InjectedFault(InjectedFault const&) = delete;
    InjectedFault& operator=(InjectedFault const&) = delete;
    ~InjectedFault();

    //! Calls are not counted, and none fails, from disarm until arm.
    void disarm();
    void arm();

    //! Fails every later call too, as a ruined context does.
    void makeSticky() noexcept
    {
        mFault.isSticky = true;
    }

    //! Runs `action` before each of this thread's driver calls, so that it sees the caller's locks as they are then.
    void beforeEachCall(std::function<void()> action)
    {
        mFault.beforeEachCall = std::move(action);
    }

    [[nodiscard]] bool fired() const noexcept
    {
        return !mFault.hit.empty();
    }

    //! The function that failed; empty until then.
    [[nodiscard]] std::string const& function() const noexcept
    {
        return mFault.hit;
    }

    //! True if the call that failed was one that gives something back, so that a leak is not the caller's fault.
    [[nodiscard]] bool hitRelease() const noexcept;

private:
    standin::Fault mFault;
    standin::Control& mControl;
};

//! Runs `scenario` with its first driver call failing, then its second, and so on until a run meets no fault. Returns
//! the number of faults. The fault is armed on entry: disarm it around set-up and checks. An Error may leave the
//! scenario once the fault has fired. The thread's context and capture mode are restored after each run.
std::size_t failEachCallInTurn(
    std::function<void(InjectedFault&)> const& scenario, CUresult result = CUDA_ERROR_UNKNOWN);
std::size_t failEachCallInTurn(std::function<void()> const& scenario, CUresult result = CUDA_ERROR_UNKNOWN);

//! Changes the last device for a scope: `AlteredDevice const small{{.freeBytes = 64 * kMiB}}`.
class AlteredDevice
{
public:
    explicit AlteredDevice(DeviceTraits const& traits);
    AlteredDevice(AlteredDevice const&) = delete;
    AlteredDevice& operator=(AlteredDevice const&) = delete;
    ~AlteredDevice();

    [[nodiscard]] int device() const noexcept
    {
        return mDevice;
    }

private:
    standin::Control& mControl;
    int mDevice;
};

} // namespace tensorhold::test
