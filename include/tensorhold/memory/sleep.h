#pragma once

#include "tensorhold/core/transferOptions.h"
#include "tensorhold/device/cudaStream.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tensorhold
{

//! What becomes of a tag's contents while it sleeps.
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
TENSORHOLD_API std::size_t sleepTag(
    std::string_view name, SleepContents contents = SleepContents::kKEEP, TransferOptions const& options = {});

//! Puts pages at the same addresses, with the contents. It waits for other work only if it needs the memory that this
//! work still uses. After a failure, such as OutOfMemory, the tag still sleeps and has lost nothing. Does nothing for a
//! tag that is awake.
//!
//! The backup is kept until trimPinned or a shortage of pinned memory, and the next sleep saves only what has changed.
TENSORHOLD_API void wakeTag(std::string_view name, TransferOptions const& options = {});

//! The same, but returns once the transfers are queued, and makes `stream` wait for them. Kernels on other streams must
//! be ordered behind `stream`. Tensorhold's own calls on the memory wait for the transfers on the host.
TENSORHOLD_API void wakeTag(std::string_view name, StreamRef stream, TransferOptions const& options = {});

//! sleepTag and wakeTag at once, with the link busy both ways. The first tag's pages go to the second as they empty, so
//! the card and the pool's limit need room only for the larger one.
//!
//! After a failure nothing is lost, and both tags are put back as they were. That can fail too, as when another thread
//! has taken the memory, so the Error says which tag is awake.
TENSORHOLD_API void swapTags(std::string_view toSleep, std::string_view toWake, TransferOptions const& options = {});

namespace detail
{

//! It includes those whose wake is queued, and not yet known to be complete.
TENSORHOLD_API extern std::atomic<int> gSleepingTags;

TENSORHOLD_API void failIfAsleep(char const* operation, void const* address);

[[nodiscard]] inline bool isAnyTagAsleep() noexcept
{
    return gSleepingTags.load(std::memory_order_relaxed) != 0;
}

} // namespace detail

//! Throws Error, naming `operation` and the tag, if `address` is in memory that sleeps. Waits if a wake on a stream is
//! still filling that memory.
inline void checkAwake(char const* operation, void const* address)
{
    if (detail::isAnyTagAsleep()) [[unlikely]]
    {
        detail::failIfAsleep(operation, address);
    }
}

} // namespace tensorhold
