#pragma once

#include <cstddef>
#include <span>

// GPU memory that another process has shared is mapped for one device here, which need not be the device that the
// driver names for it. Work on the memory must run on the former, and a context on the latter would be wasted.
// Thread-safe.

namespace tensorhold
{

void addPeerRange(std::span<std::byte const> range, int device);
void removePeerRange(std::span<std::byte const> range) noexcept;

//! The device that `address` is mapped for if it is in such a range, and else `owner`.
[[nodiscard]] int findReachingDevice(void const* address, int owner) noexcept;

} // namespace tensorhold
