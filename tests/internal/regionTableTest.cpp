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

} // namespace
} // namespace tensorhold::detail::pool
