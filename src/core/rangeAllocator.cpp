#include "core/rangeAllocator.h"

#include "core/invariant.h"

#include <span>
#include <utility>

namespace tensorhold
{

RangeAllocator::RangeAllocator()
{
    mLeaves.push_back(std::make_unique<Leaf>());
}

RangeAllocator::Leaf::Leaf() noexcept
{
    ranges.fill(kUnused);
}

inline std::size_t RangeAllocator::Leaf::upperBound(Address address) const noexcept
{
    // Two rounds of comparisons that the CPU makes side by side. In a binary search each would wait for the last.
    constexpr std::size_t kStride = 8;
    std::size_t strides = 0;
    for (auto index = kStride; index < kCapacity; index += kStride)
    {
        strides += ranges[index].begin <= address ? 1 : 0;
    }
    auto const* const first = &ranges[strides * kStride];
    auto position = strides * kStride;
    for (std::size_t index = 0; index < kStride; ++index)
    {
        position += first[index].begin <= address ? 1 : 0;
    }
    return std::min(position, count);
}

std::size_t RangeAllocator::leafOf(Address address) const noexcept
{
    // Most traffic is at the high end, above the holes that last.
    if (mLeaves.size() == 1 || mLeaves.back()->ranges[0].begin <= address)
    {
        return mLeaves.size() - 1;
    }
    auto const above = std::partition_point(
        mLeaves.begin() + 1, mLeaves.end(), [address](auto const& leaf) { return leaf->ranges[0].begin <= address; });
    return static_cast<std::size_t>(above - mLeaves.begin()) - 1;
}

inline Address RangeAllocator::takeFirstFit(std::size_t leaf, std::size_t position, std::size_t size) noexcept
{
    auto* const first = mLeaves[leaf]->ranges.data();
    auto* const last = first + mLeaves[leaf]->count;
    auto* const fit = std::find_if(first + position, last, [size](Range range) { return range.size() >= size; });
    if (fit == last)
    {
        return 0;
    }
    auto const address = std::exchange(fit->begin, fit->begin + size);
    if (fit->empty())
    {
        erase(leaf, static_cast<std::size_t>(fit - first));
    }
    return address;
}

Address RangeAllocator::take(std::size_t size, Address from) noexcept
{
    auto leaf = leafOf(from);
    auto address = takeFirstFit(leaf, mLeaves[leaf]->upperBound(from - 1), size);
    while (address == 0 && ++leaf < mLeaves.size())
    {
        address = mBounds[leaf] >= size ? takeFrom(leaf, size) : 0;
    }
    return address != 0 ? address : take(size);
}

Address RangeAllocator::takeFrom(std::size_t leaf, std::size_t size) noexcept
{
    if (auto const address = takeFirstFit(leaf, 0, size))
    {
        return address;
    }
    std::size_t largest = 0;
    for (auto const range : std::span{mLeaves[leaf]->ranges}.first(mLeaves[leaf]->count))
    {
        largest = std::max(largest, range.size());
    }
    mBounds.set(leaf, largest);
    return 0;
}

void RangeAllocator::give(Range range)
{
    auto const index = leafOf(range.begin);
    auto& leaf = *mLeaves[index];
    auto const position = leaf.upperBound(range.begin);
    auto const [nextIndex, nextPosition]
        = position < leaf.count ? std::pair{index, position} : std::pair{index + 1, std::size_t{0}};

    auto* const previous = position > 0 ? &leaf.ranges[position - 1] : nullptr;
    auto* const next = nextIndex < mLeaves.size() ? &mLeaves[nextIndex]->ranges[nextPosition] : nullptr;
    bool const joinsNext = next != nullptr && next->begin == range.end;
    if (previous != nullptr && previous->end == range.begin)
    {
        previous->end = joinsNext ? next->end : range.end;
        mBounds.raise(index, previous->size());
        if (joinsNext)
        {
            erase(nextIndex, nextPosition);
        }
    }
    else if (joinsNext)
    {
        next->begin = range.begin;
        mBounds.raise(nextIndex, next->size());
    }
    else
    {
        insert(index, position, range);
    }
}

void RangeAllocator::cut(Range range)
{
    auto const index = leafOf(range.begin);
    auto const position = mLeaves[index]->upperBound(range.begin) - 1;
    auto& whole = mLeaves[index]->ranges[position];
    if (whole == range)
    {
        erase(index, position);
    }
    else if (whole.begin == range.begin)
    {
        whole.begin = range.end;
    }
    else if (Range const rest{range.end, std::exchange(whole.end, range.begin)}; !rest.empty())
    {
        insert(index, position + 1, rest);
    }
}

void RangeAllocator::insert(std::size_t leaf, std::size_t position, Range range)
{
    if (mLeaves[leaf]->count == Leaf::kCapacity) [[unlikely]]
    {
        constexpr auto kHalf = Leaf::kCapacity / 2;
        mBounds.reserve(mLeaves.size() + 1);
        auto& upper
            = **mLeaves.insert(mLeaves.begin() + static_cast<std::ptrdiff_t>(leaf) + 1, std::make_unique<Leaf>());
        mBounds.repeat(leaf, mLeaves.size() - 1);
        auto& lower = *mLeaves[leaf];
        std::copy_n(lower.ranges.begin() + kHalf, kHalf, upper.ranges.begin());
        std::fill_n(lower.ranges.begin() + kHalf, kHalf, Leaf::kUnused);
        lower.count = upper.count = kHalf;
        if (position > kHalf)
        {
            ++leaf;
            position -= kHalf;
        }
    }
    auto& into = *mLeaves[leaf];
    auto* const ranges = into.ranges.data();
    std::copy_backward(ranges + position, ranges + into.count, ranges + into.count + 1);
    ranges[position] = range;
    ++into.count;
    mBounds.raise(leaf, range.size());
}

void RangeAllocator::erase(std::size_t leaf, std::size_t position) noexcept
{
    auto& from = *mLeaves[leaf];
    auto* const ranges = from.ranges.data();
    std::copy(ranges + position + 1, ranges + from.count, ranges + position);
    ranges[--from.count] = Leaf::kUnused;
    if (from.count == 0 && mLeaves.size() > 1)
    {
        mBounds.erase(leaf, mLeaves.size());
        mLeaves.erase(mLeaves.begin() + static_cast<std::ptrdiff_t>(leaf));
    }
}

void RangeAllocator::absorb(RangeAllocator& other)
{
    auto const weight = [](RangeAllocator const& set) {
        return std::pair{set.mLeaves.size(), set.mLeaves.front()->count};
    };
    if (weight(other) > weight(*this))
    {
        std::swap(*this, other);
    }
    while (!other.empty())
    {
        auto const& last = *other.mLeaves.back();
        give(last.ranges[last.count - 1]);
        other.erase(other.mLeaves.size() - 1, last.count - 1);
    }
}

Range RangeAllocator::find(Address address) const noexcept
{
    auto const& leaf = *mLeaves[leafOf(address)];
    auto const position = leaf.upperBound(address);
    return position > 0 && leaf.ranges[position - 1].contains(address) ? leaf.ranges[position - 1] : Range{};
}

std::vector<Range> RangeAllocator::list(std::size_t leastSize) const
{
    std::vector<Range> result;
    forEach(leastSize,
        [&result](Range range)
        {
            result.push_back(range);
            return true;
        });
    return result;
}

std::vector<Range> RangeAllocator::listOverlapping(Range range) const
{
    std::vector<Range> found;
    for (auto index = leafOf(range.begin); index < mLeaves.size(); ++index)
    {
        auto const& leaf = *mLeaves[index];
        for (auto const each : std::span{leaf.ranges}.first(leaf.count))
        {
            if (each.begin >= range.end)
            {
                return found;
            }
            if (each.overlaps(range))
            {
                found.push_back(each);
            }
        }
    }
    return found;
}

void RangeAllocator::validate() const
{
    Address end = 0;
    for (std::size_t index = 0; index < mLeaves.size(); ++index)
    {
        auto const& leaf = *mLeaves[index];
        require(leaf.count > 0 || mLeaves.size() == 1, "only a sole leaf is empty");
        require(
            std::ranges::count(leaf.ranges, Leaf::kUnused) + leaf.count == Leaf::kCapacity, "unused places are marked");
        for (auto const range : std::span{leaf.ranges.data(), leaf.count})
        {
            require(end < range.begin && range.begin < range.end, "free ranges are ordered and apart", range.begin);
            require(range.size() <= mBounds[index], "a leaf's bound covers its ranges", range.begin);
            end = range.end;
        }
    }
}

} // namespace tensorhold
