#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tensorhold
{

//! 0 is no address.
using Address = std::uintptr_t;

[[nodiscard]] inline Address toAddress(void const* pointer) noexcept
{
    return reinterpret_cast<Address>(pointer);
}

//! The addresses [begin, end).
struct Range
{
    Address begin{};
    Address end{};

    [[nodiscard]] std::size_t size() const noexcept
    {
        return end - begin;
    }

    [[nodiscard]] bool empty() const noexcept
    {
        return begin == end;
    }

    [[nodiscard]] bool contains(Address address) const noexcept
    {
        return address - begin < size();
    }

    [[nodiscard]] bool contains(Range other) const noexcept
    {
        return begin <= other.begin && other.end <= end;
    }

    [[nodiscard]] bool overlaps(Range other) const noexcept
    {
        return begin < other.end && other.begin < end;
    }

    //! The part that lies in `bounds`, which it overlaps or touches.
    [[nodiscard]] Range clippedTo(Range bounds) const noexcept
    {
        return {std::max(begin, bounds.begin), std::min(end, bounds.end)};
    }

    friend bool operator==(Range, Range) = default;
};

inline constexpr Range kAllAddresses{0, UINTPTR_MAX};

//! In address order, with those that touch as one.
[[nodiscard]] inline std::vector<Range> joinAdjacent(std::vector<Range> ranges)
{
    std::ranges::sort(ranges, {}, &Range::begin);
    std::vector<Range> runs;
    for (auto const range : ranges)
    {
        if (!runs.empty() && runs.back().end == range.begin)
        {
            runs.back().end = range.end;
        }
        else
        {
            runs.push_back(range);
        }
    }
    return runs;
}

//! The same, with those that overlap as one too.
[[nodiscard]] inline std::vector<Range> uniteRanges(std::vector<Range> ranges)
{
    std::vector<Range> runs;
    for (auto const range : joinAdjacent(std::move(ranges)))
    {
        if (!runs.empty() && runs.back().end >= range.begin)
        {
            runs.back().end = std::max(runs.back().end, range.end);
        }
        else
        {
            runs.push_back(range);
        }
    }
    return runs;
}

//! The parts of `sorted`, whose ranges do not overlap, that lie in `bounds`.
[[nodiscard]] inline std::vector<Range> clipSorted(std::span<Range const> sorted, Range bounds)
{
    std::vector<Range> parts;
    for (auto next = std::ranges::upper_bound(sorted, bounds.begin, {}, &Range::end);
         next != sorted.end() && next->begin < bounds.end; ++next)
    {
        parts.push_back(next->clippedTo(bounds));
    }
    return parts;
}

[[nodiscard]] inline std::size_t sumSizes(std::span<Range const> ranges) noexcept
{
    std::size_t sum = 0;
    for (auto const range : ranges)
    {
        sum += range.size();
    }
    return sum;
}

} // namespace tensorhold
