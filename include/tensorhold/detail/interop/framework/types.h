#pragma once

#include <driver_types.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

// What a framework's allocator needs beyond the pools, in terms that name no framework. The PyTorch shim only
// translates. This folder is no public API: the shim is always compiled against the release that it came with.

namespace tensorhold::detail::framework
{

//! Names a private pool. All zeros is the ordinary memory.
using PoolId = std::pair<unsigned long long, unsigned long long>;

struct Stream
{
    cudaStream_t handle{};
    int device{};
    bool isLasting = true; //!< It is never destroyed. Any other may die after the call that names it.
};

struct Gauge
{
    std::int64_t current{};
    std::int64_t peak{};
    std::int64_t added{};
    std::int64_t removed{};

    void change(std::int64_t amount) noexcept
    {
        current += amount;
        peak = std::max(peak, current);
        (amount > 0 ? added : removed) += amount > 0 ? amount : -amount;
    }

    void set(std::size_t value) noexcept
    {
        change(static_cast<std::int64_t>(value) - current);
    }

    void resetPeak() noexcept
    {
        peak = current;
    }

    void resetTotals() noexcept
    {
        added = removed = 0;
    }
};

//! Of all allocations, of those up to 1 MiB, and of the larger ones.
using Gauges = std::array<Gauge, 3>;

//! What the framework gets for one request: a block of the device's pool, a part of a private pool, or a pinned block.
struct Allocation
{
    void* address{};
    std::size_t size{}; //!< Rounded up.
    std::size_t requested{};
    Stream stream{};
    PoolId pool{};
    std::shared_ptr<void> context{}; //!< The framework's note on the allocation.
};

//! Contiguous memory, without a gap between its parts.
struct Segment
{
    enum class State : std::uint8_t
    {
        kFREE,
        kLIVE,
        kPENDING, //!< Freed, and kept for a stream, a graph or a hold.
    };

    struct Part
    {
        State state{};
        std::size_t size{};
        std::size_t requested{};
        std::shared_ptr<void> context{};
    };

    std::uintptr_t address{};
    std::size_t size{};
    int device{};
    cudaStream_t stream{};
    PoolId pool{};
    bool isLarge{};
    bool canGrow{};
    int serial{};        //!< Orders a private pool's segments by age.
    bool isFromSource{}; //!< Another allocator made it, so its pages neither move nor sleep.
    std::vector<Part> parts{};
};

} // namespace tensorhold::detail::framework
