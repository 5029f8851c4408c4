#include "memory/host/pinnedBudget.h"

#include "core/environment.h"
#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/pinned.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

namespace tensorhold
{
namespace
{

struct Budget
{
    std::mutex& mutex = forkSafeMutex<Budget>(); //!< Guards all below. Never held while trimming.
    PinnedStats stats;
    std::size_t claimed{}; //!< Pinned, or about to be.
    std::optional<std::size_t> chosenLimit;

    std::size_t limit()
    {
        if (!chosenLimit)
        {
            chosenLimit = environment::kPinnedLimit.read().value_or(std::numeric_limits<std::size_t>::max());
        }
        return *chosenLimit;
    }
};

//! Never destroyed, so that static buffers can be freed at exit.
Budget& budget()
{
    static auto& instance = *new Budget;
    return instance;
}

} // namespace

PinnedClaim::PinnedClaim(std::size_t bytes, std::string_view operation)
    : mBytes{bytes}
{
    auto& state = budget();
    std::unique_lock lock{state.mutex};
    auto const fits = [&] { return bytes <= state.limit() && state.claimed <= state.limit() - bytes; };
    if (!fits() && bytes <= state.limit())
    {
        lock.unlock();
        trimPinned();
        lock.lock();
    }
    if (!fits())
    {
        fail<OutOfMemory>("{}: {} more, with {} pinned already, would pass the pinned limit of {}", operation,
            formatByteSize(bytes), formatByteSize(state.claimed), formatByteSize(state.limit()));
    }
    state.claimed += bytes;
}

PinnedClaim::~PinnedClaim()
{
    std::scoped_lock const lock{budget().mutex};
    budget().claimed -= mBytes;
}

void PinnedClaim::commit() noexcept
{
    std::scoped_lock const lock{budget().mutex};
    auto& stats = budget().stats;
    stats.bytes += std::exchange(mBytes, 0);
    stats.peakBytes = std::max(stats.peakBytes, stats.bytes);
}

void countUnpinned(std::size_t bytes) noexcept
{
    std::scoped_lock const lock{budget().mutex};
    budget().claimed -= bytes;
    budget().stats.bytes -= bytes;
}

PinnedStats getPinnedStats()
{
    std::scoped_lock const lock{budget().mutex};
    return budget().stats;
}

std::size_t getPinnedLimit()
{
    std::scoped_lock const lock{budget().mutex};
    return budget().limit();
}

void setPinnedLimit(std::size_t bytes)
{
    std::unique_lock lock{budget().mutex};
    budget().chosenLimit = bytes;
    if (budget().stats.bytes > bytes)
    {
        lock.unlock();
        trimPinned();
    }
}

void trimPinned()
{
    Pressure::makeRoom(kPinnedShortage);
}

} // namespace tensorhold
