#include "memory/pool/trimmer.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

using TrimmerTest = HostParts;

TEST_F(TrimmerTest, ReleasesTheHighestIdlePagesAndNoBusyOne)
{
    BlockedStream const busy;
    laneOf(timelineOf(busy)).give(addPages(1));
    auto const idle = addIdlePages(3);
    trimmer.collectIdle();
    trimmer.releaseIdlePages(2 * kPage);
    EXPECT_EQ(parts.freeSpace.idleOf(zoneOf()).list(), (Ranges{{idle.begin, idle.begin + kPage}}));
    trimmer.releaseIdlePages(0);
    EXPECT_EQ(parts.supply.getReservedBytes(), kPage);
    validateParts(parts);
}

TEST_F(TrimmerTest, DestroysAnArenaOnlyAfterTheWorkOnItsMemory)
{
    BlockedStream busy;
    auto const arena = parts.freeSpace.createArena();
    parts.held.setAside(addPages(1, arena), timelineOf(busy));
    Fences fences;
    EXPECT_FALSE(trimmer.destroyArena(arena, 0, fences));
    EXPECT_EQ(std::exchange(fences, {}).size(), 1U);
    finish(busy);
    EXPECT_TRUE(trimmer.destroyArena(arena, 1, fences));
    EXPECT_EQ(parts.supply.getReservedBytes(), 0U);
    trimmer.abandon(arena);
    EXPECT_THROW_WITH(trimmer.validate(), Error, "an abandoned arena");
}

} // namespace
} // namespace tensorhold::detail::pool
