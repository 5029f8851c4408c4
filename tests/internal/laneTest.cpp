#include "memory/pool/lane.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(Lane, ReusesABusyBlockItselfAndSurrendersOnlyTheRest)
{
    BlockedStream busy;
    SpinLock lock;
    Lane lane{timelineOf(busy), ArenaId::kDEFAULT, lock};
    Range const block{kPage, 2 * kPage};
    Range const rest{block.end, 4 * kPage};
    lane.give(block);
    EXPECT_EQ(lane.take(kPage), block.begin);
    lane.give(block);
    lane.stock(kLARGE).give(rest);
    DeviceFences deviceFences;
    RangeAllocator idle;
    lane.seal();
    lane.poll(deviceFences);
    EXPECT_TRUE(lane.surrender(kLARGE, idle));
    EXPECT_EQ(idle.list(), Ranges{rest});
    EXPECT_EQ(lane.validate(kLARGE), Ranges{block});
    finish(busy);
    lane.poll(deviceFences);
    EXPECT_TRUE(lane.surrender(kLARGE, idle));
    EXPECT_TRUE(lane.empty() && !lane.hasWork());
}

class TwoLanes : public testing::Test
{
protected:
    static constexpr Range kBlock{kPage, kPage + kBlockAlignment};

    std::array<SpinLock, 2> locks;
    Lane first{{}, ArenaId::kDEFAULT, locks[0]};
    Lane second{{}, ArenaId::kDEFAULT, locks[1]};
};

TEST_F(TwoLanes, KeepInheritedRangesBusy)
{
    first.give(kBlock);
    EXPECT_TRUE(second.inherit(first, [](Milestone&) { return true; }));
    EXPECT_TRUE(first.empty());
    EXPECT_TRUE(second.isBusy(kSMALL, kBlock));
    EXPECT_EQ(second.take(kBlock.size()), kBlock.begin);
}

TEST_F(TwoLanes, InheritNothingThatWasFreedAfterTheWaitBegan)
{
    Range const late{2 * kPage, 3 * kPage};
    first.give(kBlock);
    auto const freeMeanwhile = [&](Milestone&)
    {
        first.give(late);
        return true;
    };
    EXPECT_TRUE(second.inherit(first, freeMeanwhile));
    EXPECT_TRUE(second.validate(kLARGE).empty());
    EXPECT_EQ(first.validate(kLARGE), Ranges{late});
    EXPECT_TRUE(first.isBusy(kLARGE, late));
}

TEST_F(TwoLanes, LoseNothingIfTheWaitIsRefusedOrFails)
{
    first.give(kBlock);
    EXPECT_FALSE(second.inherit(first, [](Milestone&) { return false; }));
    EXPECT_THROW(second.inherit(first, [](Milestone&) -> bool { throw Error{"no event"}; }), Error);
    EXPECT_TRUE(second.empty());
    EXPECT_EQ(first.validate(kSMALL), Ranges{kBlock});
    EXPECT_TRUE(first.isBusy(kSMALL, kBlock));
}

} // namespace
} // namespace tensorhold::detail::pool
