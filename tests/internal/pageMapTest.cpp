#include "memory/pages/pageMap.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

using PageMapTest = HostParts;

TEST_F(PageMapTest, KeepsTheAliasOfABusyPageInUseUntilItsWorkIsDone)
{
    auto const from = addPages(1);
    BlockedStream busy;
    std::array move{Placement{{from.end, from.end + kPage}, parts.pages.listPages().front(), false, true}};
    parts.pages.place(zoneOf(), move, useBy(busy).end);
    EXPECT_TRUE(parts.pages.mappingsIn(from).begin()->second.isAlias());
    DeviceFences deviceFences;
    parts.pages.pollAliases(deviceFences);
    EXPECT_EQ(parts.pages.listAliasUses(zoneOf()).size(), 1U);
    finish(busy);
    parts.pages.pollAliases(deviceFences);
    EXPECT_TRUE(parts.pages.listAliasUses(zoneOf()).empty());
    parts.pages.validate();
}

TEST_F(PageMapTest, ChangesNothingIfOnePageOfAPlacementCannotBeMade)
{
    EXPECT_THROW(addPages(9), OutOfMemory);
    EXPECT_EQ(parts.supply.getReservedBytes(), 0U);
    EXPECT_EQ(std::ranges::distance(parts.pages.mappingsIn(kAllAddresses)), 0);
    parts.pages.validate();
}

TEST_F(PageMapTest, MergesOnlyTheReleasedPagesThatLieWhollyInTheRange)
{
    auto const range = addPages(8);
    parts.pages.evict(range);
    parts.pages.releaseEvicted({range.begin, range.end - kPage});
    parts.pages.mergeReleased({range.begin + 1, range.end}, 4 * kPage);
    parts.pages.restore(range);
    parts.pages.validate();
    std::vector<std::size_t> sizes;
    std::ranges::transform(parts.pages.listPages(), std::back_inserter(sizes), &Page::size);
    EXPECT_EQ(sizes, (std::vector{kPage, 4 * kPage, 2 * kPage, kPage}));
}

TEST_F(PageMapTest, RestoresEvictedPagesWhereTheyWere)
{
    auto const range = addPages(2);
    parts.pages.evict(range);
    parts.pages.releaseEvicted(range);
    parts.supply.releaseReturned();
    EXPECT_EQ(parts.pages.countReleasedBytes(range), range.size());
    EXPECT_THROW_WITH(parts.pages.validate(), Error, "only a sleeping zone's pages lack memory");
    parts.pages.restore(range);
    parts.pages.validate();
    EXPECT_EQ(parts.pages.listPages().front()->at, range.begin);
}

} // namespace
} // namespace tensorhold::detail::pool
