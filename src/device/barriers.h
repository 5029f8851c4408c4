#pragma once

#include "device/fence.h"

// A barrier is a fence that all later work waits for, on every device: a peer copy on one device's stream reaches the
// memory of any other, even without peer access. Thread-safe.

namespace tensorhold
{

//! Holds back the devices that the process has started, and each that the library comes to use before the fence has
//! passed. The host waits instead if one of them is capturing.
void raiseBarrier(std::shared_ptr<Fence> const& fence);

//! Does the same for a device that has just come into use, with the barriers that were raised before.
void joinBarriers(int device);

} // namespace tensorhold
