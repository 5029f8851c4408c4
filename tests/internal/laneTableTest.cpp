#include "memory/pool/laneTable.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

bool servesHits(LaneTable& table, Timeline::LaneKey key)
{
    auto* const group = table.lockForHit(key);
    if (group != nullptr)
    {
        group->meter.lock.unlock();
    }
    return group != nullptr;
}

TEST(LaneTable, ServesHitsOnlyOnAKnownTimelineAndNotDuringAPause)
{
    LaneTable table;
    Timeline const host;
    EXPECT_FALSE(servesHits(table, host.getLaneKey()));
    static_cast<void>(table.findOrAdd(host, ArenaId::kDEFAULT));
    EXPECT_TRUE(servesHits(table, host.getLaneKey()));
    EXPECT_FALSE(servesHits(table, {host.getKey(), UsedBy::kANY_STREAM}));
    std::optional<LaneTable::Pause> pause{std::in_place, table};
    EXPECT_FALSE(servesHits(table, host.getLaneKey()));
    pause.reset();
    EXPECT_TRUE(servesHits(table, host.getLaneKey()));
}

TEST(LaneTable, GivesEachStockedGroupItsTurn)
{
    LaneTable table;
    std::array<CudaStream, 6> const streams;
    for (auto const& stream : streams)
    {
        table.findOrAdd(timelineOf(stream), ArenaId::kDEFAULT).give({kPage, 2 * kPage});
    }
    std::set<Lane*> seen;
    for (int turn = 0; turn < 3; ++turn)
    {
        std::ranges::copy(table.listStocked(2), std::inserter(seen, seen.end()));
        table.turnOver(2, nullptr);
    }
    EXPECT_EQ(seen.size(), streams.size());
    table.validate();
}

TEST(LaneTable, ForgetsAnEndedStreamButNotItsWork)
{
    LaneTable table;
    std::optional<CudaStream> stream{std::in_place};
    auto const key = timelineOf(*stream).getLaneKey();
    auto& lane = table.findOrAdd(timelineOf(*stream), ArenaId::kDEFAULT);
    lane.give({kPage, 2 * kPage});
    ASSERT_EQ(lane.take(kPage), kPage);
    stream.reset();
    table.turnOver(LaneTable::kAll, nullptr);
    table.dropFinished();
    EXPECT_EQ(table.countGroups(), 0U);
    EXPECT_FALSE(servesHits(table, key));
    EXPECT_FALSE(table.getForgottenWork().empty());
    table.validate();
}

} // namespace
} // namespace tensorhold::detail::pool
