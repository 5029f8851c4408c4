#pragma once

#include "device/capture.h"
#include "device/fence.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

// The process's log of the memory that our queued and captured work touches. It is kept by address and knows no owners,
// so views, interior pointers and pools within pools need no care: whoever frees a range takes the uses inside it.

namespace tensorhold
{

//! One piece of work: queued if it has a fence, captured if it has a graph.
struct Use
{
    std::shared_ptr<Fence> fence;
    std::shared_ptr<GraphLifetime const> graph;

    //! Never true for queued work once the driver is closed.
    [[nodiscard]] bool isOver() const;
};

using Uses = std::vector<Use>;

//! Thread-safe, as is all below. Entries that nobody takes are dropped some time after they are over.
void logUse(void const* address, Use const& use);

//! Removes and returns the uses logged in a range.
[[nodiscard]] Uses takeUses(void const* begin, std::size_t bytes);

//! Drops the uses that are over, and tells whether that was all of them.
[[nodiscard]] bool areOver(Uses& uses);

//! Blocks the host until the queued uses are over, unless the driver is closed.
void waitForQueued(Uses const& uses);

//! Waits for the queued uses, then runs `release`. If a graph is among the uses, releaseOverdue runs it once the graph
//! is gone. A failure is logged, and releaseOverdue tries once more.
void releaseAfter(Uses uses, std::function<void()> release);

//! Runs the releases that were put off and can now be made. The caller must hold no lock that a deallocate takes.
void releaseOverdue();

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
