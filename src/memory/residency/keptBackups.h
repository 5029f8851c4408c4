#pragma once

#include "memory/residency/backup.h"

// The backups of tags that are awake, kept so that the next sleep need only save what has changed. All of them go when
// Pressure asks for pinned memory. Thread-safe.

namespace tensorhold
{

//! Drops one that keeps no contents.
void keepBackup(detail::TagId tag, int device, std::unique_ptr<Backup> backup);

//! The oldest, or null.
[[nodiscard]] std::unique_ptr<Backup> takeKeptBackup(detail::TagId tag, int device);

void dropKeptBackups(detail::TagId tag);

} // namespace tensorhold
