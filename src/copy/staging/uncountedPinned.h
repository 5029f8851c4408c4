#pragma once

#include "tensorhold/core/log.h"
#include "tensorhold/memory/allocators.h"

namespace tensorhold
{

//! Pinned memory of the library's own, which MemoryCounters leaves out.
class UncountedPinned : private PinnedAllocator
{
public:
    [[nodiscard]] static void* acquire(std::size_t bytes)
    {
        void* block{};
        allocateImpl(&block, bytes);
        return block;
    }

    static void release(void* block) noexcept
    {
        logFailure([block] { deallocateImpl(block, 0); });
    }
};

} // namespace tensorhold
