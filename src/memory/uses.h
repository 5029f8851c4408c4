#pragma once

#include "memory/pool/timeline.h"
#include "tensorhold/core/error.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

// The process's log of the memory that our queued and captured work touches. It is kept by address and knows no owners,
// so views, interior pointers and pools within pools need no care: whoever frees a range takes the uses inside it.

namespace tensorhold
{

//! One piece of work, queued or captured. Each copy of it is for one thread at a time.
struct Use
{
    mutable detail::pool::Milestone end;
    detail::pool::Timeline::Key timeline{}; //!< If set, a later use by the same replaces this one.
    bool untilFreed{};          //!< It covers the timeline's later work too, so it stays in the log until taken.
    std::weak_ptr<void> hold{}; //!< It lasts as long as this does.

    //! Never true for queued work once the driver is closed.
    [[nodiscard]] bool isOver() const;
};

using Uses = std::vector<Use>;

//! Thread-safe, as is all below. Entries that nobody takes are dropped some time after they are over.
void logUse(void const* address, Use const& use);

//! The same for the work queued on `stream` so far, which is not capturing. Returns true if it has put off the event
//! until someone asks, which it does for all but borrowed memory.
bool logUse(void const* address, StreamState& stream);

//! Logs a use that lasts as long as the result. Only for memory whose owner polls its uses.
[[nodiscard]] std::shared_ptr<void> logHold(void const* address);

//! Memory that goes back to its owner cannot wait for a stream's capture to end, so its uses are fenced at once.
void setBorrowed(void const* begin, std::size_t bytes, bool isBorrowed);

//! Removes and returns the uses logged in a range.
[[nodiscard]] Uses takeUses(void const* begin, std::size_t bytes);

//! The same, but they stay in the log.
[[nodiscard]] Uses findUses(void const* begin, std::size_t bytes);

//! Drops the uses that are over, and tells whether that was all of them.
[[nodiscard]] bool areOver(Uses& uses);

//! Blocks the host until the queued uses are over, unless the driver is closed. False if a capture in progress keeps it
//! from waiting for one.
bool waitForQueued(Uses const& uses);

//! Waits for the queued uses, then runs `release`. If a graph is among the uses, releaseOverdue runs it once the graph
//! is gone, and likewise once a capture that prevents the wait has ended. A failure is logged, and releaseOverdue tries
//! once more.
void releaseAfter(Uses uses, std::function<void()> release);

//! Runs the releases that were put off and can now be made, and tells whether there were any. The caller must hold no
//! lock that a deallocate takes.
bool releaseOverdue();

//! Calls `take`, and once more if it runs out of memory on a GPU while releases are overdue. They may wait for the
//! whole device, so they are not made beforehand.
template <typename Take>
auto releasingOverdueIfShort(bool isOnGpu, Take const& take)
{
    try
    {
        return take();
    }
    catch (OutOfMemory const&)
    {
        if (!isOnGpu || !releaseOverdue())
        {
            throw;
        }
    }
    return take();
}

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
