#pragma once

#include "device/driver.h"
#include "memory/tags/tagTable.h"

#include <functional>
#include <optional>

// The checking mode. A pooled block is followed by guard bytes. Once freed and idle it is poisoned, and kept from reuse
// for a while. A changed byte in either is logged, and kept for checkMemory. Thread-safe; no pool's lock may be held.

namespace tensorhold::checking
{

//! The least that follows a block.
inline constexpr std::size_t kGuardBytes = 256;

//! Whether `TENSORHOLD_DEBUG` was 1 when this was first asked. Throws Error unless it is that, 0 or empty.
[[nodiscard]] bool isOn();

struct Guarded
{
    void* address{};
    std::size_t bytes{}; //!< As asked for. The pool has given kGuardBytes more.
    int device{};        //!< -1 if the host can reach it.
    TagId tag{};
    void const* pool{};
};

//! Writes the guard, in the order of `stream` on a GPU.
void guard(Guarded const& block, CUstream stream);

//! Stops watching a live block, if one begins at `address`.
[[nodiscard]] std::optional<Guarded> takeGuarded(void const* address);

//! Looks at the guard of a freed block that no work uses, and poisons it. `release` runs when it may be reused, even
//! after a failure.
void quarantine(Guarded const& block, std::function<void()> release);

//! Releases the quarantined blocks of `pool`. False if there were none.
bool drain(void const* pool);

//! For a pool's end.
void forget(void const* pool);

//! Looks at the guards of a tag's GPU blocks, whose work is done, before they sleep; and writes them anew after.
void checkGuardsOf(TagId tag);
void renewGuardsOf(TagId tag);

//! The size that was asked for, given the pool's.
[[nodiscard]] std::size_t withoutGuard(void const* address, std::size_t bytes);

//! Has detail::reportAtExit run at exit, before the clean-up of whatever has started so far.
void scheduleExitReport();

} // namespace tensorhold::checking
