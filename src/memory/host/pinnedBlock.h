#pragma once

#include "memory/pages/hostPages.h"

namespace tensorhold
{

//! What PinnedAllocator does, without MemoryCounters. Null for 0 bytes.
[[nodiscard]] void* pinBlock(std::size_t bytes, OnFork onFork);
void unpinBlock(void* block);

} // namespace tensorhold
