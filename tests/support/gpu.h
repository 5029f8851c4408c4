#pragma once

#include "tensorhold/device/cudaStream.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

// Each test starts with the driver initialised and device 0's primary context current.

#define SKIP_UNLESS_STAND_IN(reason)      \
    if (!::tensorhold::test::onStandIn()) \
    GTEST_SKIP() << "needs the stand-in driver: " << (reason)

#define SKIP_UNLESS_DEVICES(count)                   \
    if (::tensorhold::test::deviceCount() < (count)) \
    GTEST_SKIP() << "needs " << (count) << " devices"

namespace tensorhold::test
{

[[nodiscard]] bool onStandIn();
[[nodiscard]] int deviceCount();

//! Throws std::runtime_error, which is not an Error, unless a test's own driver call succeeded.
void require(CUresult result, char const* file = __builtin_FILE(), int line = __builtin_LINE());

[[nodiscard]] inline CUdeviceptr devicePointer(void const* address) noexcept
{
    return reinterpret_cast<CUdeviceptr>(address);
}

//! Ends the process's use of the GPU, as a kernel's fault does. Returns the name of the error that calls then give.
[[nodiscard]] std::string ruinContext();

//! Queues a fill of `count` bytes on `stream`.
void fillDevice(void* address, std::uint8_t byte, std::size_t count, StreamRef stream);

//! What the memory holds now. Waits for no other stream, and is harmless to a capture.
[[nodiscard]] std::vector<std::uint8_t> readDevice(void const* address, std::size_t count);

//! Writes the memory now, in the same way.
void writeDevice(void* address, std::span<std::uint8_t const> bytes);

} // namespace tensorhold::test
