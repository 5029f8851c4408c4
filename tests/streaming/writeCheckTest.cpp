// With `checksWrites`, a write that nobody declares is kept or reported.

#include "streaming/model.h"
#include "support/blockedStream.h"
#include "support/graph.h"

namespace tensorhold::test
{
namespace
{

class CheckedWrites : public testing::Test
{
protected:
    void SetUp() override
    {
        model.options.checksWrites = true;
        model.start();
        ASSERT_TRUE(model.hasAllContents());
    }

    //! Returns what `release` does.
    bool writeAs(std::size_t group, WeightUse use, std::uint8_t byte)
    {
        model.streamer->acquire(group, model.stream);
        model.change(group, byte, model.stream);
        return model.streamer->release(group, model.stream, use);
    }

    //! Queues a write that `isIntact` does not expect to find.
    void scribble(std::size_t group, std::size_t offset)
    {
        model.streamer->acquire(group, model.stream);
        fillDevice(static_cast<std::byte*>(model.streamer->getTensor(group, 0).data) + offset, 0x5A, 4, model.stream);
        model.streamer->release(group, model.stream);
    }

    Model model{6};
};

TEST_F(CheckedWrites, AreKeptWhereTheUseIsUnknown)
{
    for (std::uint8_t round = 1; round < 3; ++round)
    {
        for (auto const group : model.listAll())
        {
            EXPECT_TRUE(writeAs(group, WeightUse::kUNKNOWN, round));
        }
        EXPECT_TRUE(model.hasAllContents());
    }
    for (auto const group : model.listAll())
    {
        model.streamer->acquire(group, model.stream);
        EXPECT_FALSE(model.streamer->release(group, model.stream, WeightUse::kUNKNOWN));
    }
    EXPECT_TRUE(model.leavesNothing());
}

TEST_F(CheckedWrites, ThatAreLostAreReportedOnceBeforeAnyWorkReadsTheGroup)
{
    scribble(0, 0);
    scribble(3, kGroupBytes - 4);
    model.run({4}, model.stream);
    EXPECT_THROW_WITH(model.streamer->acquire(3, model.stream), Error, "without saying so", "groups 0, 3.");
    EXPECT_TRUE(model.hasAllContents());
    EXPECT_TRUE(writeAs(0, WeightUse::kREAD, 1));
    EXPECT_TRUE(model.hasAllContents());
}

TEST_F(CheckedWrites, AreReportedByAChangeOfBudgetOrAfterTheGroupHasBecomeResident)
{
    scribble(1, 0);
    model.run({2}, model.stream);
    EXPECT_THROW_WITH(model.streamer->setBudget(kGiB), Error, "groups 1.");
    model.streamer->setBudget(model.findLeastBudget() + kPage);
    auto const group = model.listStreamed().back();
    scribble(group, 0);
    model.streamer->prefer(Order{group});
    ASSERT_TRUE(model.streamer->isResident(group));
    EXPECT_THROW_WITH(model.streamer->acquire(group, model.stream), Error, "without saying so");
    EXPECT_TRUE(model.hasAllContents());
}

TEST_F(CheckedWrites, AreNotReportedIfTheyHaveBeenKeptAfterAll)
{
    writeAs(1, WeightUse::kREAD, 1);
    model.write(1, 2, model.stream);
    writeAs(2, WeightUse::kREAD, 3);
    model.streamer->setBudget(model.findLeastBudget() + 3 * kPage);
    EXPECT_TRUE(model.hasAllContents());
}

TEST_F(CheckedWrites, WaitForTheLastHolder)
{
    for (auto const& [inner, outer] :
        {std::pair{WeightUse::kREAD, WeightUse::kWRITTEN}, std::pair{WeightUse::kUNKNOWN, WeightUse::kREAD}})
    {
        model.streamer->acquire(1, model.stream);
        writeAs(1, inner, static_cast<std::uint8_t>(inner));
        EXPECT_TRUE(model.streamer->release(1, model.stream, outer));
        EXPECT_TRUE(model.hasAllContents());
    }
}

TEST_F(CheckedWrites, LetTheHostQueueAWholePass)
{
    StreamGate gate{model.stream};
    model.run(model.listAll(), model.stream);
    EXPECT_EQ(cuStreamQuery(model.stream.get()), CUDA_ERROR_NOT_READY);
    gate.releaseAfter();
    EXPECT_TRUE(model.isIntact());
}

TEST_F(CheckedWrites, LeaveAGraphThatOnlyReadsAlone)
{
    model.write(2, 1, model.stream);
    CapturedGraph graph{model.stream};
    model.run(model.listAll(), model.stream);
    graph.end();
    for (int replay = 0; replay < 2; ++replay)
    {
        graph.launch(model.stream);
        EXPECT_TRUE(model.isReplayIntact());
    }
    graph.reset();
    model.forgetReads();
    EXPECT_TRUE(model.hasAllContents());
}

TEST_F(CheckedWrites, AreRefusedAtOnceWhileAGraphExists)
{
    CapturedGraph graph{model.stream};
    model.run({1}, model.stream);
    graph.end();
    model.forgetReads();
    EXPECT_THROW_WITH(scribble(1, 0), Error, "cannot be written while a graph");
    graph.reset();
    EXPECT_TRUE(model.hasAllContents());
}

TEST_F(CheckedWrites, AreNotSuspectedOfATurnThatOutlastsItsCapture)
{
    CapturedGraph graph{model.stream};
    model.streamer->acquire(1, model.stream);
    graph.end();
    EXPECT_FALSE(model.streamer->release(1, model.stream));
    graph.reset();
    EXPECT_TRUE(model.hasAllContents());
}

TEST(UncheckedWrites, AreKeptWhereTheUseIsUnknown)
{
    Model model{6};
    auto& streamer = model.start();
    streamer.acquire(1, model.stream);
    model.change(1, 1, model.stream);
    EXPECT_TRUE(streamer.release(1, model.stream, WeightUse::kUNKNOWN));
    EXPECT_TRUE(model.hasAllContents());
}

} // namespace
} // namespace tensorhold::test
