#include "lifetime/useSet.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

//! `older` is over and `newer` is not, so a set that has both must not be over, in whichever order it got them.
void expectNewerSurvives(Use const& older, Use const& newer)
{
    EXPECT_FALSE(setOf({older, newer}).isOver());
    EXPECT_FALSE(setOf({newer, older}).isOver());
    EXPECT_EQ(setOf({newer, older}).list().size(), 1U);
}

Use withFence(Use use)
{
    DeviceFences deviceFences;
    EXPECT_NE(use.end.fence(deviceFences), nullptr);
    return use;
}

Use withPassedFence(Use use)
{
    DeviceFences deviceFences;
    use.end.fence(deviceFences)->synchronize();
    return use;
}

TEST(UseSet, IsOverOnlyOnceItsStreamsGraphsAndHoldsAre)
{
    CudaStream const capturing;
    test::CapturedGraph graph{capturing};
    auto const captured = useBy(capturing);
    graph.end();
    auto hold = std::make_shared<HoldToken>(true);
    auto uses = setOf({captured, {.hold = hold}});
    EXPECT_TRUE(uses.hasHoldOnPages() && uses.waitsForGraph());
    hold.reset();
    EXPECT_FALSE(uses.isOver());
    graph.reset();
    BlockedStream busy;
    uses.add(useBy(busy));
    EXPECT_FALSE(uses.isOver());
    finish(busy);
    EXPECT_TRUE(uses.isOver());
}

TEST(UseSet, KeepsTheLaterOfTwoUsesOfAStream)
{
    CudaStream const stream;
    auto const older = withPassedFence(useBy(stream));
    test::StreamGate const gate{stream};
    expectNewerSurvives(older, useBy(stream));
    expectNewerSurvives(older, withFence(useBy(stream)));
}

TEST(UseSet, KeepsTheLaterOfTwoUsesOfAWholeDevice)
{
    auto const unfenced = UseSet::ofDevice(0).list().front();
    auto const older = withPassedFence(unfenced);
    BlockedStream const busy;
    expectNewerSurvives(older, unfenced);
    expectNewerSurvives(older, withFence(unfenced));
}

TEST(UseSet, CoversLaterWorkUntilFreedEvenIfItIsPrunedMeanwhile)
{
    CudaStream const stream;
    auto use = useBy(stream);
    use.untilFreed = true;
    auto uses = setOf({use});
    stream.synchronize();
    for (int count = 0; count < 1000; ++count)
    {
        uses.add({.hold = std::make_shared<HoldToken>()});
    }
    EXPECT_LT(uses.list().size(), 100U);
    test::StreamGate const gate{stream};
    uses.close();
    EXPECT_FALSE(uses.isOver());
}

TEST(UseSet, RaisesTheGenerationWhenAUseStopsCoveringLaterWork)
{
    CudaStream const stream;
    auto const raises = [&](std::function<void(UseSet&)> const& change)
    {
        auto uses = setOf({useBy(stream)});
        auto const before = UseSet::getGeneration();
        change(uses);
        return UseSet::getGeneration() != before;
    };
    auto const wholeDevice = Use{Milestone::ofDevice(0), timelineOf(stream).getKey()};
    EXPECT_FALSE(raises([&](UseSet& uses) { uses.add(useBy(stream)); }));
    EXPECT_TRUE(raises([&](UseSet& uses) { uses.add(wholeDevice); }));
    EXPECT_TRUE(raises([](UseSet& uses) { uses = {}; }));
    EXPECT_TRUE(raises(&UseSet::placeFences));
    EXPECT_TRUE(raises(&UseSet::close));
    EXPECT_TRUE(raises(&UseSet::awaitQueuedWork));

    // Nothing would tell when the whole device's use ends, so the stream's must not count as announced.
    auto uses = setOf({wholeDevice});
    auto const before = UseSet::getGeneration();
    uses.add(useBy(stream));
    EXPECT_NE(UseSet::getGeneration(), before);
}

TEST(UseSet, ValidateFindsTwoUsesOfOneStream)
{
    CudaStream const stream;
    auto uses = setOf({useBy(stream), useBy(stream)});
    uses.validate();
    const_cast<std::vector<Use>&>(uses.list()).push_back(useBy(stream));
    EXPECT_THROW_WITH(uses.validate(), Error, "a stream has one use");
}

} // namespace
} // namespace tensorhold::detail::pool
