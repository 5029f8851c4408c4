#include "core/rangeAllocator.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(Ranges, UnitingAndListingOverlapsAgreeWithABitmap)
{
    // Enough ranges for a RangeAllocator to need several leaves.
    constexpr Address kLimit = 3000;
    std::mt19937 random{3};
    Ranges drawn(500);
    std::vector<bool> isSet(kLimit);
    for (auto& range : drawn)
    {
        range = drawRange(random, kLimit);
        std::fill_n(isSet.begin() + static_cast<std::ptrdiff_t>(range.begin), range.size(), true);
    }
    Ranges runs;
    RangeAllocator allocator;
    for (Address address = 1; address < kLimit; ++address)
    {
        if (isSet[address])
        {
            allocator.give({address, address + 1});
            (isSet[address - 1] ? runs.back() : runs.emplace_back(Range{address, address})).end = address + 1;
        }
    }
    ASSERT_EQ(uniteRanges(drawn), runs);
    for (int step = 0; step < 1000; ++step)
    {
        auto query = drawRange(random, kLimit);
        query.end += step % 10 == 0 ? random() % kLimit : 0;
        auto expected = runs;
        std::erase_if(expected, [query](Range run) { return !run.overlaps(query); });
        ASSERT_EQ(allocator.listOverlapping(query), expected);
    }
}

} // namespace
} // namespace tensorhold::detail::pool
