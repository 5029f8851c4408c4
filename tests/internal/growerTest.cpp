#include "memory/pool/grower.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

class GrowerTest : public HostParts
{
protected:
    Address grow(std::size_t bytes)
    {
        Miss miss{laneOf(), zoneOf(), bytes, DeviceFences{}, parts.supply.getLimit()};
        return grower.grow(miss);
    }
};

TEST_F(GrowerTest, JoinsScatteredFreePagesAtTheLimitAndMovesNoOther)
{
    addIdlePages(1);
    auto const live = addPages(6);
    addIdlePages(1);
    EXPECT_EQ(grow(3 * kPage), 0U);
    auto const block = grow(2 * kPage);
    ASSERT_NE(block, 0U);
    EXPECT_EQ(parts.supply.getReservedBytes(), 8 * kPage);
    laneOf().give({block, block + 2 * kPage});
    laneOf().give(live);
    validateParts(parts);
}

TEST_F(GrowerTest, PrefersIdleMemoryToNewPages)
{
    auto const idle = addIdlePages(2);
    EXPECT_EQ(grow(kPage), idle.begin);
    EXPECT_EQ(parts.supply.getReservedBytes(), idle.size());
}

TEST_F(GrowerTest, MovesPagesHomeOnlyWhenTheyAreFree)
{
    auto const pages = addPages(8);
    Range const live{pages.begin + kPage, pages.end - kPage};
    Ranges const homes{{pages.begin, live.begin}, {live.end, pages.end}};
    std::ranges::for_each(homes, [this](Range page) { parts.freeSpace.idleOf(zoneOf()).give(page); });
    auto const block = grow(2 * kPage);
    EXPECT_FALSE(grower.getMover().bringPagesHome(laneOf(), kAllAddresses));
    laneOf().give({block, block + 2 * kPage});
    EXPECT_TRUE(grower.getMover().bringPagesHome(laneOf(), kAllAddresses));
    EXPECT_TRUE(parts.pages.listDisplaced().empty());
    EXPECT_EQ(laneOf().validate(kLARGE), homes);
    laneOf().give(live);
    validateParts(parts);
}

} // namespace
} // namespace tensorhold::detail::pool
