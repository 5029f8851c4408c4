#pragma once

#include "memory/residency/backup.h"

namespace tensorhold
{

//! For contents that are dropped: a backup that saves nothing, and restores zeros.
[[nodiscard]] std::unique_ptr<Backup> makeZeroBackup(int device);

} // namespace tensorhold
