#pragma once

#include "device/driver.h"

// The user may destroy a stream at any time, so we cannot ask it later whether its capture has ended. Instead, a stream
// of our own joins the capture without adding work to it, and we ask that one.

namespace tensorhold
{

//! Starts to watch the capture of `stream`. Call it only within a call that the user gave this stream to, so that the
//! stream is alive. Thread-safe.
void watchCapture(CUstream stream);

//! True while a watched capture on `device` has not ended. Thread-safe.
[[nodiscard]] bool hasWatchedCapture(int device);

} // namespace tensorhold
