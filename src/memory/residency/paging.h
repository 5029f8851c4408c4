#pragma once

#include "memory/residency/sleepingPages.h"

namespace tensorhold
{

//! What a sleep, a wake or a swap moves, in all pools.
struct Paging
{
    char const* operation;
    std::span<SleepingPages* const> leaving{};
    std::span<SleepingPages* const> coming{};
    //! Without this, the host queues the contents that come as quickly as it can.
    bool isPaced = true;
};

//! Throws OutOfMemory if the pages that come would not fit, even after the others have left.
void requireRoomFor(Paging const& paging);

//! Saves and evicts the pages that leave, and restores those that come, all at once on the calling thread. Pages that
//! leave keep their memory unless someone needs it. Returns the restore, or null, for each of `coming`; its transfers
//! may still run. After a failure no work is left.
[[nodiscard]] std::vector<std::unique_ptr<Backup::Restore>> runPaging(
    Paging const& paging, TransferOptions const& options);

} // namespace tensorhold
