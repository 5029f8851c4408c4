#pragma once

#include "memory/pool/access.h"

#include <vector>

// Which pools exist. Thread-safe.

namespace tensorhold::detail::pool
{

void addPool(DevicePool& pool);
void removePool(DevicePool& pool) noexcept;

//! Every pool of this process, but not those that a forked child has inherited.
[[nodiscard]] std::vector<std::shared_ptr<Pool>> listPools();

//! The host pages of growable tensors. It has no limit, and is never destroyed.
[[nodiscard]] DevicePool& processHostPool();

} // namespace tensorhold::detail::pool
