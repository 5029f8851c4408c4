#pragma once

#include "device/driver.h"

// A foreign stream may be destroyed at any time, so it cannot be asked later whether its capture has ended. A stream of
// our own that joins the capture, and adds nothing to it, can.

namespace tensorhold
{

//! Joins the capture of `stream`, during a call that named it. Thread-safe.
void watchCapture(CUstream stream);

//! True while a watched capture on `device` has not ended. Thread-safe.
[[nodiscard]] bool hasWatchedCapture(int device);

} // namespace tensorhold
