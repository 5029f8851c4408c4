#include "memory/pool/rangeAllocator.h"

#include "memory/pool/invariant.h"

#include <span>
#include <utility>

namespace tensorhold::pool
{

RangeAllocator::RangeAllocator()
{
    mIndex.push_back({0, std::make_unique<Leaf>()});
}

std::size_t RangeAllocator::Leaf::upperBound(Address address) const noexcept
{
    // A binary search without a branch on the comparison, which no predictor could learn.
    std::size_t first = 0;
    for (auto length = count; length > 1; length -= length / 2)
    {
        first += ranges[first + length / 2].begin <= address ? length / 2 : 0;
    }
    return first + (count != 0 && ranges[first].begin <= address ? 1 : 0);
}

std::size_t RangeAllocator::leafOf(Address address) const noexcept
{
    auto const above = std::partition_point(mIndex.begin() + 1, mIndex.end(),
        [address](Entry const& entry) { return entry.leaf->ranges[0].begin <= address; });
    return static_cast<std::size_t>(above - mIndex.begin()) - 1;
}

Address RangeAllocator::takeFrom(std::size_t leaf, std::size_t size) noexcept
{
    auto& entry = mIndex[leaf];
    auto const ranges = std::span{entry.leaf->ranges.data(), entry.leaf->count};
    auto const fit = std::find_if(ranges.begin(), ranges.end(), [size](Range range) { return range.size() >= size; });
    if (fit != ranges.end())
    {
        auto const address = std::exchange(fit->begin, fit->begin + size);
        if (fit->empty())
        {
            erase(leaf, static_cast<std::size_t>(fit - ranges.begin()));
        }
        return address;
    }
    entry.bound = 0;
    for (auto const range : ranges)
    {
        entry.bound = std::max(entry.bound, range.size());
    }
    return 0;
}

void RangeAllocator::give(Range range)
{
    auto const index = leafOf(range.begin);
    auto& leaf = *mIndex[index].leaf;
    auto const position = leaf.upperBound(range.begin);
    auto const [nextIndex, nextPosition]
        = position < leaf.count ? std::pair{index, position} : std::pair{index + 1, std::size_t{0}};

    auto* const previous = position > 0 ? &leaf.ranges[position - 1] : nullptr;
    auto* const next = nextIndex < mIndex.size() ? &mIndex[nextIndex].leaf->ranges[nextPosition] : nullptr;
    bool const joinsNext = next != nullptr && next->begin == range.end;
    if (previous != nullptr && previous->end == range.begin)
    {
        previous->end = joinsNext ? next->end : range.end;
        mIndex[index].bound = std::max(mIndex[index].bound, previous->size());
        if (joinsNext)
        {
            erase(nextIndex, nextPosition);
        }
    }
    else if (joinsNext)
    {
        next->begin = range.begin;
        mIndex[nextIndex].bound = std::max(mIndex[nextIndex].bound, next->size());
    }
    else
    {
        insert(index, position, range);
    }
}

void RangeAllocator::cut(Range range)
{
    auto const index = leafOf(range.begin);
    auto const position = mIndex[index].leaf->upperBound(range.begin) - 1;
    auto& whole = mIndex[index].leaf->ranges[position];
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
    if (mIndex[leaf].leaf->count == Leaf::kCapacity) [[unlikely]]
    {
        constexpr auto kHalf = Leaf::kCapacity / 2;
        auto const upper = mIndex.insert(
            mIndex.begin() + static_cast<std::ptrdiff_t>(leaf) + 1, {mIndex[leaf].bound, std::make_unique<Leaf>()});
        auto& lower = *mIndex[leaf].leaf;
        std::copy_n(lower.ranges.begin() + kHalf, kHalf, upper->leaf->ranges.begin());
        lower.count = upper->leaf->count = kHalf;
        if (position > kHalf)
        {
            ++leaf;
            position -= kHalf;
        }
    }
    auto& entry = mIndex[leaf];
    auto* const ranges = entry.leaf->ranges.data();
    std::copy_backward(ranges + position, ranges + entry.leaf->count, ranges + entry.leaf->count + 1);
    ranges[position] = range;
    ++entry.leaf->count;
    entry.bound = std::max(entry.bound, range.size());
}

void RangeAllocator::erase(std::size_t leaf, std::size_t position) noexcept
{
    auto& from = *mIndex[leaf].leaf;
    auto* const ranges = from.ranges.data();
    std::copy(ranges + position + 1, ranges + from.count, ranges + position);
    if (--from.count == 0 && mIndex.size() > 1)
    {
        mIndex.erase(mIndex.begin() + static_cast<std::ptrdiff_t>(leaf));
    }
}

void RangeAllocator::absorb(RangeAllocator& other)
{
    auto const weight = [](RangeAllocator const& set) {
        return std::pair{set.mIndex.size(), set.mIndex.front().leaf->count};
    };
    if (weight(other) > weight(*this))
    {
        mIndex.swap(other.mIndex);
    }
    while (!other.empty())
    {
        auto const& last = *other.mIndex.back().leaf;
        give(last.ranges[last.count - 1]);
        other.erase(other.mIndex.size() - 1, last.count - 1);
    }
}

Range RangeAllocator::find(Address address) const noexcept
{
    auto const& leaf = *mIndex[leafOf(address)].leaf;
    auto const position = leaf.upperBound(address);
    return position > 0 && leaf.ranges[position - 1].contains(address) ? leaf.ranges[position - 1] : Range{};
}

std::vector<Range> RangeAllocator::list(std::size_t leastSize) const
{
    std::vector<Range> result;
    for (auto const& entry : mIndex)
    {
        if (entry.bound >= leastSize)
        {
            std::copy_if(entry.leaf->ranges.data(), entry.leaf->ranges.data() + entry.leaf->count,
                std::back_inserter(result), [leastSize](Range range) { return range.size() >= leastSize; });
        }
    }
    return result;
}

void RangeAllocator::validate() const
{
    Address end = 0;
    for (auto const& entry : mIndex)
    {
        require(entry.leaf->count > 0 || mIndex.size() == 1, "only a sole leaf is empty");
        for (auto const range : std::span{entry.leaf->ranges.data(), entry.leaf->count})
        {
            require(end < range.begin && range.begin < range.end, "free ranges are ordered and apart", range.begin);
            require(range.size() <= entry.bound, "a leaf's bound covers its ranges", range.begin);
            end = range.end;
        }
    }
}

} // namespace tensorhold::pool
