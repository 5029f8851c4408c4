#include "memory/pool/freeSpace.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

using FreeSpaceTest = HostParts;

TEST_F(FreeSpaceTest, OffersABusyPageOnlyToItsOwnStreamUntilTheWorkIsDone)
{
    BlockedStream busy;
    auto const timeline = timelineOf(busy);
    auto const page = addPages(1);
    laneOf(timeline).give(page);
    DeviceFences deviceFences;
    parts.freeSpace.pollLanes(nullptr, deviceFences);
    EXPECT_FALSE(parts.freeSpace.gatherIdle(nullptr, nullptr));
    EXPECT_TRUE(parts.freeSpace.listSpares(nullptr).empty());
    EXPECT_TRUE(parts.freeSpace.listSpares(&timeline).at(0).isBusy);
    finish(busy);
    parts.freeSpace.pollLanes(nullptr, deviceFences);
    EXPECT_TRUE(parts.freeSpace.gatherIdle(nullptr, nullptr));
    EXPECT_EQ(parts.freeSpace.listSpares(nullptr).at(0).addresses, page);
}

TEST_F(FreeSpaceTest, LendsNothingThatSleepsAndHidesItsOwnArenas)
{
    auto const hidden = parts.freeSpace.createHiddenArena(0);
    addIdlePages(1, hidden);
    EXPECT_EQ(parts.freeSpace.listSpares(nullptr).size(), 1U);
    zoneOf(hidden).isAsleep = true;
    EXPECT_TRUE(parts.freeSpace.listSpares(nullptr).empty());
    EXPECT_THROW_WITH(parts.freeSpace.requireUsersArena(hidden, "allocate"), Error, "has no arena");
}

TEST_F(FreeSpaceTest, ValidateFindsAnAddressThatIsFreeTwiceOrLost)
{
    auto const page = addIdlePages(1);
    addPages(1);
    EXPECT_THROW_WITH(validateParts(parts), Error, "exactly those with a page");
    laneOf().give(page);
    EXPECT_THROW_WITH(parts.freeSpace.validate(), Error, "free twice");
}

} // namespace
} // namespace tensorhold::detail::pool
