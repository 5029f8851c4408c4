#pragma once

#include <chrono>
#include <cstddef>

// The kernels of sparseBenchmark. They run on a non-blocking stream of their own.

namespace tensorhold::bench
{

//! False where the CUDA runtime cannot launch them.
[[nodiscard]] bool canLaunchKernels();

//! Returns once a kernel runs that spins for `time`, in one thread or in all that the multiprocessors can hold.
void startSpinning(std::chrono::milliseconds time, bool fillsDevice);

//! Waits for that kernel, and returns whether it was still running.
bool finishSpinning();

//! The rate at which a kernel reads the memory once, in GB/s.
[[nodiscard]] double measureReadRate(void const* data, std::size_t bytes);

} // namespace tensorhold::bench
