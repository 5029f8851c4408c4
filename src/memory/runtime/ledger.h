#pragma once

#include "memory/runtime/tagClaim.h"
#include "tensorhold/core/memoryType.h"

#include <optional>
#include <vector>

// Counts the tagged blocks that no DevicePool has, and in the checking mode the untagged ones too. Thread-safe.

namespace tensorhold
{

struct LedgerItem
{
    void const* address{};
    std::size_t bytes{};
    MemoryType memory{};
    int device = -1;
    TagId tag{};
};

//! Counts a block under the thread's tag from before it is allocated, so that threads cannot pass the limit together.
class LedgerEntry
{
public:
    //! For GPU memory, device -1 is the current one. `unit` is what the allocator rounds to. Throws OutOfMemory at the
    //! tag's limit, and Error for GPU memory under a tag that is asleep.
    LedgerEntry(MemoryType memory, int device, std::size_t bytes, std::size_t unit = 1);
    LedgerEntry(LedgerEntry const&) = delete;
    LedgerEntry& operator=(LedgerEntry const&) = delete;

    //! Says that the allocation has succeeded, which keeps it counted until eraseFromLedger. Returns `address`.
    void* commit(void* address);

private:
    std::optional<TagClaim> mClaim; //!< Until `commit`, for a block that is counted.
    LedgerItem mBlock;
    std::size_t mRounded{};
};

//! Counts a block whatever its tag's limit, for an allocation that ranks make together.
void addToLedger(LedgerItem block);

//! Before the block is freed. Does nothing for one that is not counted.
void eraseFromLedger(void const* address) noexcept;

//! Adds the tag's blocks, with those on `device` or on all GPUs. Leaves the peaks to Tag::addPeaks.
void addLedgerUsage(TagId tag, std::optional<int> device, TagStats& stats);

[[nodiscard]] std::vector<LedgerItem> listLedger();

} // namespace tensorhold
