#pragma once

#include "lifetime/useSet.h"

#include <functional>

// Giving memory back to the driver or the system, which must wait until nothing uses it. Thread-safe.

namespace tensorhold
{

//! Waits for the queued work among `uses`, then runs `release`. If they include a graph or a hold, or a capture in
//! progress prevents the wait, the release is left to releaseOverdue. So is one that fails, after the failure is
//! logged.
void releaseAfter(UseSet uses, std::function<void()> release);

//! Runs the releases that were put off and can now be made, and tells whether there were any. It may wait for the whole
//! device. The caller must hold no lock that a deallocation takes.
bool releaseOverdue();

} // namespace tensorhold
