#pragma once

#include <cstddef>
#include <functional>

// The process's worker threads. They start when first needed, sleep while idle, and never number more than
// getThreadLimit() - 1. Several threads may call these functions at once, and so may a forked child.

namespace tensorhold
{

//! Runs `body` on the calling thread, and on up to `threads - 1` workers that come free before the caller's run ends.
//! So each run must take work from a shared supply until none is left. Returns when all runs have ended, and then
//! rethrows the first exception.
void runOnThreads(std::size_t threads, std::function<void()> const& body);

//! Calls `task` once with each index below `count`, on up to getThreadLimit() threads. After an exception no further
//! task is begun.
void parallelFor(std::size_t count, std::function<void(std::size_t)> const& task);

} // namespace tensorhold
