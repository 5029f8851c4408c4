#pragma once

#include <cstddef>
#include <span>

// Another process's GPU memory is open to one device here, which need not be the one that the driver names for it.
// Work on it must run on that device, and a context on the other would be wasted. Thread-safe.

namespace tensorhold
{

void addPeerRange(std::span<std::byte const> range, int device);
void removePeerRange(std::span<std::byte const> range) noexcept;

//! The device that `address` is open to if it is in such a range, and else `owner`.
[[nodiscard]] int findReachingDevice(void const* address, int owner) noexcept;

} // namespace tensorhold
