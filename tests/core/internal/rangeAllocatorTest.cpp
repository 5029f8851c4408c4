#include "core/rangeAllocator.h"

#include <gtest/gtest.h>

#include <random>

namespace tensorhold::detail::pool
{
namespace
{

//! One flag for each address.
class Model
{
public:
    static constexpr Address kEnd = 2048;

    void set(Range range, bool isFree)
    {
        std::fill(mFree.begin() + range.begin, mFree.begin() + range.end, isFree);
    }

    //! The addresses from `begin`, at most `most` of them, that are all free or all taken.
    [[nodiscard]] Range runFrom(Address begin, std::size_t most = kEnd) const
    {
        bool const* const free = mFree.data();
        auto end = begin;
        while (end < kEnd && end - begin < most && free[end] == free[begin])
        {
            ++end;
        }
        return {begin, end};
    }

    [[nodiscard]] bool isFree(Address address) const
    {
        return mFree[address];
    }

    [[nodiscard]] std::vector<Range> list(std::size_t leastSize = 1) const
    {
        std::vector<Range> ranges;
        for (auto run = runFrom(1); !run.empty(); run = runFrom(run.end))
        {
            if (isFree(run.begin) && run.size() >= leastSize)
            {
                ranges.push_back(run);
            }
        }
        return ranges;
    }

    [[nodiscard]] Range find(Address address) const
    {
        if (!isFree(address))
        {
            return {};
        }
        while (isFree(address - 1))
        {
            --address;
        }
        return runFrom(address);
    }

    [[nodiscard]] Address take(std::size_t size)
    {
        auto const fitting = list(size);
        if (fitting.empty())
        {
            return 0;
        }
        set({fitting.front().begin, fitting.front().begin + size}, false);
        return fitting.front().begin;
    }

private:
    std::array<bool, kEnd> mFree{};
};

TEST(RangeAllocator, HandsOutTheFrontOfTheLowestRangeThatFits)
{
    RangeAllocator ranges;
    EXPECT_EQ(ranges.take(1), 0U);
    ranges.give({500, 520});
    ranges.give({100, 110});
    ranges.give({300, 400});
    EXPECT_EQ(ranges.take(20), 300U);
    EXPECT_EQ(ranges.take(10), 100U);
    EXPECT_EQ(ranges.take(81), 0U);
    EXPECT_EQ(ranges.list(), (std::vector<Range>{{320, 400}, {500, 520}}));
}

TEST(RangeAllocator, MergesNeighboursAcrossLeaves)
{
    constexpr Address kEnd = 1001;
    RangeAllocator ranges;
    for (Address const first : {1, 2})
    {
        for (auto address = first; address < kEnd; address += 2)
        {
            ranges.give({address, address + 1});
        }
        ranges.validate();
    }
    EXPECT_EQ(ranges.list(), (std::vector<Range>{{1, kEnd}}));
    EXPECT_EQ(ranges.take(kEnd - 1), 1U);
    EXPECT_TRUE(ranges.empty());
}

TEST(RangeAllocator, AbsorbsASmallerOrALargerSet)
{
    for (Address const share : {1, 5, 9})
    {
        RangeAllocator ranges;
        RangeAllocator other;
        for (Address address = 1; address < 2000; ++address)
        {
            (address % 10 < share ? other : ranges).give({address, address + 1});
        }
        ranges.absorb(other);
        ranges.validate();
        other.validate();
        EXPECT_EQ(ranges.list(), (std::vector<Range>{{1, 2000}}));
        EXPECT_TRUE(other.empty());
    }
}

TEST(RangeAllocator, AgreesWithANaiveModel)
{
    std::mt19937 random{1};
    RangeAllocator ranges;
    Model model;
    std::size_t mostRanges = 0;
    for (int step = 0; step < 16000; ++step)
    {
        // Short pieces shatter the set over many leaves. Long ones then merge it, or empty it, down to one.
        auto const phase = step / 2000 % 4;
        bool const shatters = phase % 2 == 0;
        auto const address = 1 + random() % (Model::kEnd - 1);
        ASSERT_EQ(ranges.find(address), model.find(address)) << "at step " << step;

        auto const piece = model.runFrom(address, 1 + random() % (shatters ? 3 : 40));
        if (step % 16 == 0)
        {
            auto const size = 1 + random() % 12;
            ASSERT_EQ(ranges.take(size), model.take(size)) << "at step " << step;
        }
        else if (model.isFree(address) && phase != 1)
        {
            ASSERT_TRUE(ranges.contains(piece));
            ranges.cut(piece);
            model.set(piece, false);
        }
        else if (!model.isFree(address) && phase != 3)
        {
            ranges.give(piece);
            model.set(piece, true);
        }

        if (step % 50 == 0)
        {
            ranges.validate();
            auto const expected = model.list();
            ASSERT_EQ(ranges.list(), expected) << "at step " << step;
            ASSERT_EQ(ranges.list(5), model.list(5)) << "at step " << step;
            ASSERT_EQ(ranges.empty(), expected.empty());
            mostRanges = std::max(mostRanges, expected.size());
        }
    }
    EXPECT_GT(mostRanges, 256U);
}

TEST(RangeAllocator, TakesFromAnAddressOnAndThenFromTheStart)
{
    RangeAllocator ranges;
    for (Address begin = 1; begin < 1000; begin += 4)
    {
        ranges.give({begin, begin + (begin % 400 == 1 ? 3 : 2)});
    }
    for (Address const expected : {401, 801, 1, 0})
    {
        EXPECT_EQ(ranges.take(3, 401), expected);
    }
    EXPECT_EQ(ranges.take(2, 402), 405U);
    ranges.validate();
}

TEST(RangeAllocator, VisitsEveryRangeOnceFromAnyAddress)
{
    RangeAllocator ranges;
    for (Address begin = 1; begin < 1000; begin += 4)
    {
        ranges.give({begin, begin + 2});
    }
    for (Address const from : {0, 1, 2, 501, 503, 997, 2000})
    {
        auto expected = ranges.list();
        std::rotate(expected.begin(), std::ranges::lower_bound(expected, from, {}, &Range::begin), expected.end());
        std::vector<Range> visited;
        auto const visit = [&visited](Range range)
        {
            visited.push_back(range);
            return true;
        };
        EXPECT_TRUE(ranges.forEach(1, visit, from));
        EXPECT_EQ(visited, expected);
    }
}

} // namespace
} // namespace tensorhold::detail::pool
