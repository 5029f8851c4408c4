#pragma once

#include "memory/host/pinnedBlock.h"
#include "tensorhold/core/log.h"

namespace tensorhold
{

//! Pinned memory of the library's own, which MemoryCounters and tags leave out.
struct UncountedPinned
{
    [[nodiscard]] static void* acquire(std::size_t bytes)
    {
        return pinBlock(bytes, OnFork::kABSENT);
    }

    static void release(void* block) noexcept
    {
        detail::logFailure([block] { unpinBlock(block); });
    }
};

} // namespace tensorhold
