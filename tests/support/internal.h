#pragma once

#include "standin/control.h"

namespace tensorhold::test
{

//! Null on the real driver.
[[nodiscard]] standin::Control* findControl();

//! Makes the device's primary context current.
void useDevice(int device);

//! Allocates what gates need, so that no test sees it as a leak.
void prepareGates();

//! For a scope, keeps the support library's driver calls from meeting an injected fault or ruining a capture. Gives a
//! thread without a context device 0's meanwhile.
class Unobtrusive
{
public:
    Unobtrusive();
    Unobtrusive(Unobtrusive const&) = delete;
    Unobtrusive& operator=(Unobtrusive const&) = delete;
    ~Unobtrusive();

private:
    standin::Fault* mFault{};
    CUcontext mContext{};
    CUstreamCaptureMode mMode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

} // namespace tensorhold::test
