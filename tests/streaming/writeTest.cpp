// A write to a group is kept, wherever the group goes next.

#include "streaming/model.h"
#include "support/blockedStream.h"

namespace tensorhold::test
{
namespace
{

TEST(Writes, ToAStreamedGroupReplaceWhatWasSentAhead)
{
    Model model;
    model.start();
    EXPECT_TRUE(model.hasAllContents());
    for (auto const group : model.listAll())
    {
        model.write(group, 1, model.stream);
        model.run({group}, model.stream);
    }
    EXPECT_TRUE(model.hasAllContents());
}

TEST(Writes, ArePackedOnlyOnceTheyHaveRun)
{
    Model model;
    model.start();
    BlockedStream late;
    model.write(3, 1, late);
    late.releaseAfter();
    EXPECT_TRUE(model.hasAllContents());
}

TEST(Writes, AreKeptThroughChangesOfBudgetAndPreference)
{
    Model model{7};
    auto& streamer = model.start(2);
    auto const budget = streamer.getStats().budget;
    std::uint8_t byte = 0;
    auto const writeAll = [&]
    {
        for (auto const group : model.listAll())
        {
            model.write(group, ++byte, model.stream);
        }
    };
    for (auto const next : {kGiB, model.findLeastBudget(), budget})
    {
        writeAll();
        streamer.setBudget(next);
        EXPECT_TRUE(model.hasAllContents());
    }
    for (int round = 0; round < 3; ++round)
    {
        writeAll();
        streamer.prefer(model.listStreamed());
        EXPECT_TRUE(model.hasAllContents());
    }
    EXPECT_TRUE(model.leavesNothing());
}

TEST(Writes, ToAResidentGroupAreKeptEvenIfTheyAreNotDeclared)
{
    Model model;
    auto& streamer = model.start(2);
    // It then has a packed copy, which the write makes stale.
    streamer.prefer(Order{3});
    streamer.setBudget(model.findLeastBudget());
    streamer.setBudget(model.findLeastBudget() + 2 * kPage);
    for (auto const group : model.listStreamed())
    {
        streamer.prefer(Order{group});
        ASSERT_TRUE(streamer.isResident(group));
        streamer.acquire(group, model.stream);
        model.change(group, 1, model.stream);
        streamer.release(group, model.stream);
    }
    streamer.setBudget(model.findLeastBudget());
    EXPECT_TRUE(model.hasAllContents());
}

TEST(Writes, DoNotAddUpInPinnedMemory)
{
    Model model;
    auto const& streamer = model.start();
    auto const before = streamer.getStats().hostBytes;
    for (std::uint8_t byte = 0; byte < 10; ++byte)
    {
        model.write(byte % 2 * 3, byte, model.stream);
    }
    EXPECT_TRUE(model.hasAllContents());
    EXPECT_LE(streamer.getStats().hostBytes, before + kGroupBytes);
}

TEST(Writes, AreKeptAmongRandomReadsAndRearrangementsOnSeveralStreams)
{
    Model model{12};
    auto& streamer = model.start(3);
    std::array<CudaStream, 3> const streams{CudaStream{}, CudaStream{}, CudaStream{}};
    for (int step = 0; step < 150; ++step)
    {
        auto const group = model.random() % model.groups.size();
        auto const& stream = streams[model.random() % streams.size()];
        auto const choice = model.random() % 16;
        if (choice == 0)
        {
            streamer.setBudget(model.findLeastBudget() + group * kPage);
        }
        else if (choice == 1)
        {
            streamer.prefer(Order{group});
        }
        else if (choice < 6)
        {
            model.write(group, step, stream);
        }
        else
        {
            model.run({group}, stream);
        }
    }
    EXPECT_TRUE(model.hasAllContents());
}

} // namespace
} // namespace tensorhold::test
