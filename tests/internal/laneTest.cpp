#include "memory/pool/lane.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(Lane, ReusesABusyBlockItselfAndSurrendersOnlyTheRest)
{
    BlockedStream busy;
    Lane lane{timelineOf(busy), ArenaId::kDEFAULT};
    Range const block{kPage, 2 * kPage};
    Range const rest{block.end, 4 * kPage};
    lane.give(block);
    EXPECT_EQ(lane.take(kPage), block.begin);
    lane.give(block);
    lane.stock(kLARGE).give(rest);
    DeviceFences deviceFences;
    RangeAllocator idle;
    lane.poll(deviceFences);
    EXPECT_TRUE(lane.surrender(kLARGE, idle));
    EXPECT_EQ(idle.list(), Ranges{rest});
    EXPECT_EQ(lane.validate(kLARGE), Ranges{block});
    finish(busy);
    lane.poll(deviceFences);
    EXPECT_TRUE(lane.surrender(kLARGE, idle));
    EXPECT_TRUE(lane.empty() && !lane.hasWork());
}

TEST(Lane, KeepsInheritedRangesBusy)
{
    Lane first{{}, ArenaId::kDEFAULT};
    Lane second{{}, ArenaId::kDEFAULT};
    Range const block{kPage, kPage + kBlockAlignment};
    first.give(block);
    second.inherit(first);
    EXPECT_TRUE(first.empty());
    EXPECT_TRUE(second.isBusy(kSMALL, block));
    EXPECT_EQ(second.take(block.size()), block.begin);
}

} // namespace
} // namespace tensorhold::detail::pool
