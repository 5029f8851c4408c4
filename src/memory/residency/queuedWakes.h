#pragma once

#include "memory/residency/backup.h"

// The wakes that have returned while their transfers still run. Each keeps its backup and its staging memory until
// someone finds it complete, or Pressure waits for it. The backup is then kept like any other. Thread-safe.

namespace tensorhold
{

struct QueuedWake
{
    detail::TagId tag{};
    int device{};
    Fences fences;
    std::unique_ptr<Backup> backup;
    std::unique_ptr<Backup::Restore> restore; //!< After the backup, so that it ends first.
};

void addQueuedWake(QueuedWake wake);

[[nodiscard]] Fences listQueuedWakeFences(detail::TagId tag);

//! Blocks until the queued wakes of `tag`, or without one of all tags, are complete. Ends those, and any others that
//! are.
void finishQueuedWakes(std::optional<detail::TagId> tag);

} // namespace tensorhold
