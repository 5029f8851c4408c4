#include "memory/pages/regionTable.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(RegionTable, FindsARegionFromWithinUntilItIsErased)
{
    Zone zone{ArenaId::kDEFAULT, kLARGE};
    RegionTable table;
    Range const low{kPage, 2 * kPage};
    Range const high{3 * kPage, 5 * kPage};
    table.insert(zone, high);
    table.insert(zone, low);
    EXPECT_EQ(table.list(&zone), (Ranges{low, high}));
    EXPECT_EQ(table.find(low.end), nullptr);
    table.erase(*table.find(high.end - 1));
    EXPECT_EQ(table.find(high.begin), nullptr);
    EXPECT_EQ(zone.addressBytes, low.size());
    table.validate();
    table.insert(zone, {low.end, high.end});
    EXPECT_THROW_WITH(table.validate(), Error, "regions do not touch");
}

TEST(RegionTable, FindsQuicklyOnlyWhatWasPublishedAndStillExists)
{
    constexpr Address kBegin = (Address{1} << 37) - kPage; // The region spans two of the directory's leaves.
    Zone zone{ArenaId::kDEFAULT, kLARGE};
    RegionTable table;
    table.insert(zone, {kBegin, kBegin + 4 * kPage});
    table.publish({kBegin, kBegin + 2 * kPage});
    auto const* const region = table.find(kBegin + 3 * kPage);
    EXPECT_EQ(table.findQuickly(kBegin), region);
    EXPECT_EQ(table.findQuickly(kBegin + 2 * kPage - 1), region);
    for (auto const address : {kBegin - 1, kBegin + 2 * kPage, UINTPTR_MAX})
    {
        EXPECT_EQ(table.findQuickly(address), nullptr);
    }
    table.erase(*region);
    EXPECT_EQ(table.find(kBegin), nullptr);
}

} // namespace
} // namespace tensorhold::detail::pool
