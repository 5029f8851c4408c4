#pragma once

#include "memory/pages/hostPages.h"

namespace tensorhold
{

//! Beyond any address space, and low enough that sums of sizes cannot overflow.
inline constexpr std::size_t kMostPinnedBytes = std::size_t{1} << 57;

//! What PinnedAllocator does, without MemoryCounters or tags. Null for 0 bytes.
[[nodiscard]] void* pinBlock(std::size_t bytes, OnFork onFork);
void unpinBlock(void* block);

} // namespace tensorhold
