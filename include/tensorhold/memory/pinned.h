#pragma once

#include "tensorhold/detail/core/export.h"

#include <cstddef>

namespace tensorhold
{

//! The pinned memory of the whole process.
struct PinnedStats
{
    std::size_t bytes{}; //!< All that Tensorhold has pinned, with pool chunks, staging and PinGuards.
    std::size_t peakBytes{};
};

//! How much is pinned now, and the most that has been.
[[nodiscard]] TENSORHOLD_API PinnedStats getPinnedStats();

//! The most bytes to pin. By default `TENSORHOLD_PINNED_LIMIT`, or no limit. A request beyond it first trims, and then
//! throws OutOfMemory.
[[nodiscard]] TENSORHOLD_API std::size_t getPinnedLimit();
//! Trims if more than `bytes` are pinned.
TENSORHOLD_API void setPinnedLimit(std::size_t bytes);

//! Unpins what no one uses: idle chunks of the process's pinned pool and of PyTorch's cache, and idle staging memory.
TENSORHOLD_API void trimPinned();

//! Pins memory of the caller's for a scope. The memory must outlive the guard, and any graph that copies it.
class TENSORHOLD_API PinGuard
{
public:
    PinGuard() = default;
    //! Throws OutOfMemory at the limit, and Error if part of the range is pinned already or is not writable memory.
    PinGuard(void* address, std::size_t bytes);
    PinGuard(PinGuard&& other) noexcept;
    PinGuard& operator=(PinGuard&& other) noexcept;
    PinGuard(PinGuard const&) = delete;
    PinGuard& operator=(PinGuard const&) = delete;
    ~PinGuard();

    //! Waits for Tensorhold's queued copies of the memory, and unpins it. For a captured copy, that happens after
    //! the graph is gone, at the first trimPinned, pinning or unpinning at the latest; the memory must last until then.
    void reset() noexcept;

private:
    void* mAddress{};
};

} // namespace tensorhold
