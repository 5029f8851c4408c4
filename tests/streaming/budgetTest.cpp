// The budget is kept, whichever groups are held and however it changes.

#include "streaming/model.h"
#include "support/blockedStream.h"
#include "support/standIn.h"

namespace tensorhold::test
{
namespace
{

void expectWithin(Model const& model, std::size_t budget)
{
    auto const stats = model.streamer->getStats();
    EXPECT_LE(stats.gpuBytes, stats.budget);
    EXPECT_LE(stats.peakGpuBytes, budget);
    EXPECT_EQ(model.pool.getStats().reservedBytes + model.options.otherBytes, stats.gpuBytes);
    EXPECT_LE(model.pool.getStats().peakReservedBytes + model.options.otherBytes, budget);
}

TEST(Budget, IsNeverExceededByGroupsOfMixedSizes)
{
    for (std::size_t const sparePages : {0, 1, 3, 6, 100})
    {
        SCOPED_TRACE(sparePages);
        Model model{12, kSmall};
        model.addGroup({Bytes(kPage + 1, 1)}, 1);
        model.addGroup({Bytes(1, 2)}, 1);
        model.options.otherBytes = 12'345;
        auto& streamer = model.start(sparePages);
        auto const budget = model.findLeastBudget() + sparePages * kPage;
        EXPECT_TRUE(model.hasAllContents());
        streamer.prefer(model.listStreamed());
        EXPECT_TRUE(model.hasAllContents());
        expectWithin(model, budget);
        EXPECT_EQ(streamer.getStats().budget, budget);
        EXPECT_TRUE(model.leavesNothing());
    }
}

TEST(Budget, ThatIsTooSmallIsRefusedWithTheLeast)
{
    Model model;
    auto const least = model.findLeastBudget();
    for (auto const budget : {least - kPage, least - 1, std::size_t{0}})
    {
        EXPECT_THROW_WITH(WeightStreamer(model.groups, budget, model.options), Error, std::to_string(least));
    }
    EXPECT_TRUE(model.leavesNothing());

    auto& streamer = model.start();
    auto const before = streamer.getStats();
    EXPECT_EQ(before.leastBudget, least);
    EXPECT_THROW_WITH(streamer.setBudget(least - kPage), Error, "too small", std::to_string(least));
    EXPECT_EQ(streamer.getStats().budget, least);
    EXPECT_EQ(streamer.getStats().rearrangements, before.rearrangements);
    EXPECT_TRUE(model.hasAllContents());
}

TEST(Budget, ThatFitsEverythingStreamsAndPinsNothing)
{
    Model model;
    WeightStreamer const streamer{model.groups, model.groups.size() * kPage, model.options};
    auto const stats = streamer.getStats();
    EXPECT_EQ(stats.residentBytes, model.groups.size() * kGroupBytes);
    EXPECT_EQ(stats.streamedBytes + stats.hostBytes + stats.loads + stats.sentBytes, 0);
}

TEST(Budget, ThatOnlyJustFitsEverythingBorrowsNoStaging)
{
    SKIP_UNLESS_STAND_IN("it limits the card's memory");
    Model model{0};
    for (int group = 0; group < 10; ++group)
    {
        model.addGroup({Bytes(kGroupBytes, 0)});
    }
    auto const whole = model.groups.size() * kPage;
    auto& streamer = model.start((whole - model.findLeastBudget()) / kPage);
    ASSERT_TRUE(model.listStreamed().empty());
    auto const pagesBefore = liveObjects().pageBytes;
    auto const createdBefore = callCount("cuMemCreate");
    streamer.setBudget(model.findLeastBudget());
    // Those of the ring, whose first page is the staging, and of the slot.
    EXPECT_LE(callCount("cuMemCreate") - createdBefore, model.findLeastBudget() / kPage);
    EXPECT_LT(liveObjects().pageBytes, pagesBefore);
    EXPECT_TRUE(model.hasAllContents());
    streamer.setBudget(whole);
    EXPECT_TRUE(model.hasAllContents());
    expectWithin(model, whole);
}

TEST(Budget, OnlyTakesGroupsOutAsItShrinks)
{
    Model model;
    auto& streamer = model.start(7);
    auto const most = streamer.getStats().budget;
    for (auto budget = most; budget >= model.findLeastBudget(); budget -= kPage)
    {
        auto const before = model.listResident();
        streamer.setBudget(budget);
        EXPECT_TRUE(std::ranges::includes(before, model.listResident()));
        expectWithin(model, most);
    }
    EXPECT_TRUE(model.hasAllContents());
}

TEST(Budget, WaitsForTheWorkOnAGroupBeforeItMovesIt)
{
    Model model;
    auto& streamer = model.start(4);
    for (auto const budget : {model.findLeastBudget(), kGiB})
    {
        BlockedStream late;
        model.run(model.listAll(), late);
        late.releaseAfter();
        streamer.setBudget(budget);
        EXPECT_TRUE(model.hasAllContents());
    }
    BlockedStream late;
    model.run(model.listAll(), late);
    late.releaseAfter();
    EXPECT_TRUE(model.leavesNothing());
    EXPECT_TRUE(model.isIntact());
}

TEST(Budget, GoesToThePreferredGroupsWhichKeepTheirPackedCopies)
{
    Model model;
    auto& streamer = model.start(3);
    auto const first = model.listResident();
    auto second = model.listStreamed();
    second.resize(first.size());
    streamer.prefer(second);
    EXPECT_EQ(model.listResident(), second);
    auto const hostBytes = streamer.getStats().hostBytes;
    streamer.prefer(first);
    EXPECT_EQ(model.listResident(), first);
    EXPECT_EQ(streamer.getStats().hostBytes, hostBytes);
    EXPECT_TRUE(model.hasAllContents());
}

TEST(Budget, ThatThePoolCannotMeetLeavesTheStreamerAsItWas)
{
    Model model;
    auto& streamer = model.start(2);
    auto const budget = streamer.getStats().budget;
    model.pool.setLimit(budget + 2 * kPage);
    EXPECT_THROW(streamer.setBudget(kGiB), OutOfMemory);
    EXPECT_EQ(streamer.getStats().budget, budget);
    EXPECT_TRUE(model.hasAllContents());
    EXPECT_LE(streamer.getStats().gpuBytes, budget);
}

TEST(HeldGroups, ThatClashAreMovedApartOnce)
{
    Model model;
    auto& streamer = model.start(2);
    // Each is acquired before the one in front of it is released.
    auto const runOverlapping = [&]
    {
        streamer.acquire(0, model.stream);
        for (auto const group : model.listAll())
        {
            streamer.acquire((group + 1) % model.groups.size(), model.stream);
            model.read(group, model.stream);
            streamer.release(group, model.stream);
        }
        streamer.release(0, model.stream);
        return streamer.getStats().rearrangements;
    };
    auto const atFirst = streamer.getStats().rearrangements;
    EXPECT_GT(runOverlapping(), atFirst);
    auto const learned = runOverlapping();
    EXPECT_EQ(runOverlapping(), learned);
    EXPECT_TRUE(model.isIntact());
    expectWithin(model, streamer.getStats().budget);
}

TEST(HeldGroups, InDifferentSlotsNeverMove)
{
    Model model;
    model.groups[2].slot = 1;
    auto& streamer = model.start();
    auto const before = streamer.getStats().rearrangements;
    streamer.acquire(2, model.stream);
    EXPECT_TRUE(model.hasAllContents());
    model.read(2, model.stream);
    streamer.release(2, model.stream);
    EXPECT_TRUE(model.isIntact());
    EXPECT_EQ(streamer.getStats().rearrangements, before);
}

TEST(HeldGroups, ThatExceedTheBudgetAreRefusedWithTheLeast)
{
    Model model;
    auto& streamer = model.start();
    auto const needed = model.findLeastBudget() + kPage;
    streamer.acquire(1, model.stream);
    EXPECT_THROW_WITH(streamer.acquire(2, model.stream), Error, "in use at once", std::to_string(needed));
    EXPECT_THROW_WITH(streamer.release(2, model.stream), Error, "not held");
    streamer.setBudget(needed);
    model.run({2}, model.stream);
    model.read(1, model.stream);
    streamer.release(1, model.stream);
    EXPECT_TRUE(model.hasAllContents());
}

TEST(HeldGroups, StayWhereTheyAreWhenTheBudgetChanges)
{
    Model model;
    auto& streamer = model.start(4);
    auto const resident = model.listResident().front();
    auto const streamed = model.listStreamed().front();
    streamer.acquire(resident, model.stream);
    streamer.acquire(streamed, model.stream);
    for (auto const budget : {kGiB, model.findLeastBudget() + kPage})
    {
        streamer.setBudget(budget);
        streamer.prefer(Order{streamed});
        EXPECT_TRUE(streamer.isResident(resident));
        EXPECT_FALSE(streamer.isResident(streamed));
        model.read(resident, model.stream);
        model.read(streamed, model.stream);
    }
    EXPECT_THROW_WITH(streamer.setBudget(model.findLeastBudget()), Error, "too small");
    // They are still held at its end.
    EXPECT_TRUE(model.leavesNothing());
    EXPECT_TRUE(model.isIntact());
}

} // namespace
} // namespace tensorhold::test
