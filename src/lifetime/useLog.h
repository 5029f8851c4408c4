#pragma once

#include "lifetime/useSet.h"

#include <cstddef>
#include <memory>

// The process's log of the memory that our queued and captured work touches, for memory whose owner does not track uses
// itself. It is kept by address and knows no owners, so views, interior pointers and pools within pools need no care:
// whoever frees a range takes the uses inside it. Thread-safe.

namespace tensorhold
{

//! Uses that nobody takes are dropped some time after they are over.
void logUse(void const* address, Use const& use);

//! The same for the work queued on `stream` so far, which is not capturing. Returns true if it has put off the event
//! until someone asks, which it does for all but borrowed memory.
bool logUse(void const* address, StreamState& stream);

//! Logs a use that lasts as long as the result. Only for memory whose owner polls its uses.
[[nodiscard]] std::shared_ptr<void> logHold(void const* address);

//! Memory that goes back to its owner cannot wait for a stream's capture to end, so its uses are fenced at once.
void setBorrowed(void const* begin, std::size_t bytes, bool isBorrowed);
[[nodiscard]] bool overlapsBorrowed(void const* begin, std::size_t bytes);

//! Removes and returns the uses logged in a range.
[[nodiscard]] UseSet takeUses(void const* begin, std::size_t bytes);

//! The same, but they stay in the log.
[[nodiscard]] UseSet findUses(void const* begin, std::size_t bytes);

//! For addresses that have just been reserved: drops what was logged while another library owned them.
void forgetUses(void const* begin, std::size_t bytes);

//! While one exists, memory of a DevicePool may have an owner that relies on the log, so its uses are logged too.
class GpuUseInterest
{
public:
    GpuUseInterest() noexcept;
    GpuUseInterest(GpuUseInterest const&) = delete;
    GpuUseInterest& operator=(GpuUseInterest const&) = delete;
    ~GpuUseInterest();

    [[nodiscard]] static bool exists() noexcept;
};

} // namespace tensorhold
