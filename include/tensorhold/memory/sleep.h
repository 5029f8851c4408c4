#pragma once

#include "tensorhold/core/export.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tensorhold
{

enum class SleepContents : std::int32_t
{
    kKEEP, //!< In pinned memory, packed without loss.
    kDROP, //!< They are zeros after the wake.
};

//! Waits for all queued work, and gives the GPU memory of a sleepable tag back to the driver. Its blocks stay live and
//! keep their addresses, but no kernel may touch them, and Tensorhold's calls on them throw Error. Freeing works.
//!
//! Throws Error during a capture, and if a block is shared, held or outside the tag's arena. After a failure nothing is
//! lost, and the call can be repeated. A tag that sleeps already stays asleep, and kDROP then drops what was kept.
//!
//! Returns the bytes of the pages that this call gave back, on all devices.
TENSORHOLD_API std::size_t sleepTag(std::string_view name, SleepContents contents = SleepContents::kKEEP);

//! Waits for all queued work, and puts pages at the same addresses, with the contents. After a failure, such as
//! OutOfMemory, the tag still sleeps and has lost nothing. Does nothing for a tag that is awake.
//!
//! The backup is kept until trimPinned or a shortage of pinned memory, and the next sleep saves only what has changed.
TENSORHOLD_API void wakeTag(std::string_view name);

namespace detail
{

TENSORHOLD_API extern std::atomic<int> gSleepingTags;

TENSORHOLD_API void failIfAsleep(char const* operation, void const* address);

[[nodiscard]] inline bool isAnyTagAsleep() noexcept
{
    return gSleepingTags.load(std::memory_order_relaxed) != 0;
}

} // namespace detail

//! Throws Error, naming `operation` and the tag, if `address` is in memory that sleeps.
inline void checkAwake(char const* operation, void const* address)
{
    if (detail::isAnyTagAsleep()) [[unlikely]]
    {
        detail::failIfAsleep(operation, address);
    }
}

} // namespace tensorhold
