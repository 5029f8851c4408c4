#pragma once

#include "device/driver.h"
#include "memory/runtime/tagTable.h"

#include <memory>
#include <optional>

namespace tensorhold
{

//! A pooled block that the checking mode watches.
struct GuardedBlock
{
    void* address{};
    std::size_t bytes{}; //!< As asked for. The pool has given Checker::kGuardBytes more.
    int device{};        //!< -1 if the host can reach it.
    TagId tag{};
    void const* pool{};
};

//! What pools tell the checking mode, which memory/diagnosis implements. A live block is followed by guard bytes. Once
//! freed and idle it is poisoned, and kept from reuse for a while. A changed byte in either is logged, and kept for
//! checkMemory. Thread-safe; no pool's lock may be held.
class Checker
{
public:
    //! The least that follows a block.
    static constexpr std::size_t kGuardBytes = 256;

    //! Null unless `TENSORHOLD_DEBUG` was 1 when this was first asked. Throws Error unless it is that, 0 or empty.
    [[nodiscard]] static Checker* get();

    Checker() = default;
    Checker(Checker const&) = delete;
    Checker& operator=(Checker const&) = delete;
    virtual ~Checker() = default;

    //! Writes the guard, in the order of `stream` on a GPU.
    virtual void guard(GuardedBlock const& block, CUstream stream) = 0;

    //! Stops watching a live block, if one begins at `address`.
    [[nodiscard]] virtual std::optional<GuardedBlock> takeGuarded(void const* address) = 0;

    //! Looks at the guard of a freed block that no work uses, and poisons it. `hold` keeps the block from reuse. It is
    //! dropped when newer blocks push this one out, or when Pressure asks for room.
    virtual void quarantine(GuardedBlock const& block, std::shared_ptr<void> hold) = 0;

    //! Lets go of the quarantined blocks of `pool`.
    virtual void drain(void const* pool) = 0;

    //! For a pool's end.
    virtual void forget(void const* pool) = 0;

    //! Looks at the guards of a tag's GPU blocks, whose work is done, before they sleep.
    virtual void checkGuardsOf(TagId tag) = 0;
    //! Writes them anew after the wake.
    virtual void renewGuardsOf(TagId tag) = 0;

    //! The size that was asked for, given the pool's.
    [[nodiscard]] virtual std::size_t withoutGuard(void const* address, std::size_t bytes) = 0;
};

} // namespace tensorhold
