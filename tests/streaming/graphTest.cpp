// A captured graph brings its own groups in.

#include "support/graph.h"
#include "streaming/model.h"
#include "support/blockedStream.h"

namespace tensorhold::test
{
namespace
{

std::unique_ptr<CapturedGraph> capturePass(Model& model, Order const& order)
{
    auto graph = std::make_unique<CapturedGraph>(model.stream);
    model.run(order, model.stream);
    graph->end();
    return graph;
}

TEST(StreamingGraph, BringsItsGroupsInAtEachReplay)
{
    for (std::size_t const sparePages : {0, 4, 100})
    {
        SCOPED_TRACE(sparePages);
        Model model{6};
        // These go round the graph's half of the ring.
        auto contents = noise(kPage, model.random);
        for (std::uint8_t group = 0; group < 4; ++group)
        {
            contents.back() = group;
            model.addGroup({contents});
        }
        model.start(sparePages);
        auto const graph = capturePass(model, model.listAll());
        for (int replay = 0; replay < 3; ++replay)
        {
            graph->launch(model.stream);
            EXPECT_TRUE(model.isReplayIntact());
        }
        graph->reset();
        EXPECT_TRUE(model.leavesNothing());
    }
}

TEST(StreamingGraph, TakesTurnsWithAnotherAndWithPassesOutsideIt)
{
    Model model;
    model.start(2);
    EXPECT_TRUE(model.hasAllContents());
    auto const forward = capturePass(model, model.listAll());
    auto const backward = capturePass(model, {8, 6, 4, 2, 4});
    StreamGate gate{model.stream};
    gate.releaseAfter();
    for (int round = 0; round < 2; ++round)
    {
        forward->launch(model.stream);
        model.run(model.listAll(), model.stream);
        backward->launch(model.stream);
        // The graph has overwritten the group that the pass left in the slot.
        model.run({model.listStreamed().back()}, model.stream);
    }
    EXPECT_TRUE(model.isIntact());
    forward->reset();
    backward->reset();
    EXPECT_TRUE(model.hasAllContents());
}

TEST(StreamingGraph, MayForkOntoASecondStream)
{
    Model model;
    model.start();
    CudaStream const side;
    CudaEvent const fork;
    CudaEvent const join;
    CapturedGraph graph{model.stream};
    model.stream.record(fork);
    side.wait(fork);
    for (auto const group : model.listAll())
    {
        model.run({group}, group % 2 == 0 ? side : model.stream);
    }
    side.record(join);
    model.stream.wait(join);
    graph.end();
    graph.launch(model.stream);
    EXPECT_TRUE(model.isIntact());
    graph.reset();
}

TEST(StreamingGraph, SeesAWriteFromBeforeItsCaptureAndGroupsThatWereNeverUsed)
{
    for (std::size_t const sparePages : {0, 100})
    {
        Model model;
        model.addGroup({.type = DataType::kUINT8, .shape = bytesShape(kSmall)}, Bytes(kSmall));
        model.start(sparePages);
        model.write(3, 1, model.stream);
        auto const graph = capturePass(model, model.listAll());
        graph->launch(model.stream);
        EXPECT_TRUE(model.isIntact());
        graph->reset();
    }
}

TEST(StreamingGraph, KeepsEveryGroupInItsPlaceUntilItIsGone)
{
    Model model;
    auto& streamer = model.start(3);
    auto const streamed = model.listStreamed();
    auto const graph = capturePass(model, model.listAll());
    EXPECT_THROW_WITH(streamer.setBudget(kGiB), Error, "graph");
    streamer.prefer(streamed);
    streamer.acquire(streamed[0], model.stream);
    EXPECT_THROW_WITH(streamer.acquire(streamed[1], model.stream), Error, "graph");
    streamer.release(streamed[0], model.stream);
    model.pool.setLimit(streamer.getStats().gpuBytes);
    EXPECT_THROW(static_cast<void>(model.pool.allocate(kPage, model.stream)), OutOfMemory);
    model.pool.setLimit(PoolOptions::kNoLimit);
    EXPECT_EQ(model.listStreamed(), streamed);
    graph->launch(model.stream);
    EXPECT_TRUE(model.isIntact());

    graph->reset();
    streamer.setBudget(kGiB);
    EXPECT_TRUE(model.hasAllContents());
}

TEST(StreamingGraph, RefusesAWriteToAStreamedGroupButNotToAResidentOne)
{
    Model model;
    auto& streamer = model.start(3);
    auto const streamed = model.listStreamed().front();
    auto const graph = capturePass(model, {streamed});
    graph->launch(model.stream);
    streamer.acquire(streamed, model.stream);
    EXPECT_TRUE(model.isIntact());
    fillDevice(streamer.getTensor(streamed, 0).data, 1, kGroupBytes, model.stream);
    EXPECT_THROW_WITH(streamer.release(streamed, model.stream, WeightUse::kWRITTEN), Error, "keeps its old contents");
    model.run({streamed}, model.stream);
    model.write(model.listResident().front(), 1, model.stream);
    EXPECT_TRUE(model.hasAllContents());

    graph->reset();
    model.write(streamed, 2, model.stream);
    streamer.setBudget(model.findLeastBudget());
    EXPECT_TRUE(model.hasAllContents());
}

TEST(StreamingGraph, CannotBeginWhileAStreamedGroupIsHeldOrMakeAStreamer)
{
    Model model;
    auto& streamer = model.start(3);
    auto const streamed = model.listStreamed();
    auto const rearrangements = streamer.getStats().rearrangements;
    streamer.acquire(streamed[0], model.stream);
    CapturedGraph graph{model.stream};
    EXPECT_THROW_WITH(streamer.acquire(streamed[0], model.stream), Error, "capture", "held");
    EXPECT_THROW_WITH(streamer.acquire(streamed[1], model.stream), Error, "capture", "held");
    EXPECT_THROW_WITH(WeightStreamer(model.groups, kGiB, model.options, model.stream), Error, "capture");
    graph.end();
    EXPECT_EQ(streamer.getStats().rearrangements, rearrangements);
    streamer.release(streamed[0], model.stream);
    EXPECT_TRUE(model.hasAllContents());
}

TEST(StreamingGraph, RefusesTheReleaseOfAStreamedGroupThatItDidNotBringIn)
{
    Model model;
    auto& streamer = model.start();
    streamer.acquire(1, model.stream);
    CapturedGraph graph{model.stream};
    EXPECT_THROW_WITH(streamer.release(1, model.stream), Error, "capture", "held");
    graph.end();
    EXPECT_THROW_WITH(streamer.release(1, model.stream), Error, "not held");
    EXPECT_TRUE(model.hasAllContents());
}

TEST(StreamingGraph, IsNotRuinedByAPassAndARearrangementOnAnotherStream)
{
    Model model;
    auto& streamer = model.start(3);
    CudaStream const capturing;
    CapturedGraph unrelated{capturing};
    model.run(model.listAll(), model.stream);
    model.write(model.listStreamed().front(), 1, model.stream);
    streamer.setBudget(model.findLeastBudget());
    streamer.setBudget(kGiB);
    model.run(model.listAll(), model.stream);
    EXPECT_EQ(unrelated.tryEnd(), CUDA_SUCCESS);
    EXPECT_TRUE(model.isIntact());
}

TEST(StreamingGraph, OutlivesItsStreamer)
{
    Model model;
    model.start(3);
    auto const graph = capturePass(model, model.listAll());
    model.streamer.reset();
    model.pool.trim();
    for (int replay = 0; replay < 2; ++replay)
    {
        graph->launch(model.stream);
        EXPECT_TRUE(model.isReplayIntact());
    }
    graph->reset();
    model.pool.trim();
    EXPECT_TRUE(model.leavesNothing());
}

} // namespace
} // namespace tensorhold::test
