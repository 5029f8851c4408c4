#pragma once

// Translates between PyTorch's allocator interfaces and tensorhold/detail/interop/framework. It is compiled on the
// user's machine, against their PyTorch.
//
// A method that only later releases of PyTorch call has no `override`, and a field that only they have is set under
// `requires`. So the shim also compiles against the builds between two releases, whose version says little.

#include "tensorhold/detail/interop/framework/types.h"

#include <c10/cuda/CUDACachingAllocator.h>

#include <chrono>

namespace tensorhold::shim
{

namespace framework = detail::framework;
namespace caching = c10::cuda::CUDACachingAllocator;

//! PyTorch never destroys a stream of its own. The id of any other is its handle.
[[nodiscard]] inline framework::Stream toStream(c10::cuda::CUDAStream stream)
{
    auto* const handle = stream.stream();
    return {handle, stream.device_index(), handle == nullptr || stream.id() != reinterpret_cast<c10::StreamId>(handle)};
}

//! PyTorch's current stream. On a thread that is ending, PyTorch's record of it is gone, so this gives the default one.
[[nodiscard]] framework::Stream currentStream(int device);

[[nodiscard]] inline c10::CachingAllocator::Stat toStat(framework::Gauge const& gauge) noexcept
{
    return {gauge.current, gauge.peak, gauge.added, gauge.removed};
}

//! PyTorch keeps the allocator of the highest priority, and from 2.16 its own is above the default of 0.
inline constexpr std::uint8_t kPriority = 255;

//! Each is called once. The allocators are never destroyed.
void installGpuAllocator(std::chrono::milliseconds patience);
void installHostAllocator();

} // namespace tensorhold::shim
