#pragma once

#include "tensorhold/core/memoryType.h"
#include "tensorhold/detail/core/export.h"

#include <cstddef>
#include <memory>
#include <optional>

namespace tensorhold
{

class DevicePool;

//! Reserved addresses whose start is backed with a pool's pages, as far as the longest lease reaches, and by one page
//! at least. Copies share the memory. It has the tag under which it was made. Thread-safe.
class TENSORHOLD_API GrowableMemory
{
public:
    //! While it lives, the memory does too, and that many bytes stay backed.
    using Lease = std::shared_ptr<void const>;

    //! In the process's pool for `device` or the current GPU, or in host memory. Throws Error for another type.
    GrowableMemory(std::size_t maxBytes, MemoryType memory, std::optional<int> device = {});
    //! The pool must outlive the memory.
    GrowableMemory(std::size_t maxBytes, DevicePool& pool);

    //! New bytes are uninitialised, and usable on any stream at once. Waits for the device at the pool's limit, and
    //! for half a millisecond if another's shrink has left pages to take.
    //! Throws Error above the maximum or while the tag sleeps, and OutOfMemory; nothing has changed then.
    //!
    //! Pages that no lease covers return to the pool once all work queued on the device is done, and no graph has a
    //! recorded use of the memory. None does while there is a hold on it.
    [[nodiscard]] Lease lease(std::size_t bytes) const;

    [[nodiscard]] void* data() const noexcept;
    [[nodiscard]] std::size_t getMaxBytes() const noexcept;
    [[nodiscard]] MemoryType getMemoryType() const noexcept;
    //! -1 for the host.
    [[nodiscard]] int getDevice() const noexcept;

private:
    class State;

    std::shared_ptr<State> mState;
};

} // namespace tensorhold
