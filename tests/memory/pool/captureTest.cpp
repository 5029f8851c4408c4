#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "support/graph.h"

#include <optional>
#include <thread>

namespace tensorhold::test
{
namespace
{

class PoolCapture : public testing::TestWithParam<StreamKind>
{
protected:
    //! Expects that `graph`, which fills memory of the pool's with 1, has that memory to itself until it is gone.
    void expectMemoryIsKeptFor(CapturedGraph& graph, Span block)
    {
        pool.trim();
        auto taken = drain(pool, block.bytes, 2, stream);
        auto const more = drain(pool, kMiB, 2, other);
        taken.insert(taken.end(), more.begin(), more.end());
        graph.launch(stream);
        synchronize(stream);
        EXPECT_TRUE(holds(block, 1));
        EXPECT_TRUE(allHold(taken, 2));
        freeAll(pool, taken, other);
        graph.reset();
        EXPECT_TRUE(trimsToNothing(pool));
    }

    DevicePool pool;
    CudaStream other;
    AnyStream stream{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, PoolCapture, testing::Values(StreamKind::kOWN, StreamKind::kRAW, StreamKind::kPER_THREAD),
    [](auto const& test) { return nameOf(test.param); });

TEST_P(PoolCapture, KeepsABlockAllocatedAndFreedInIt)
{
    for (auto const bytes : {kSmall, kLarge})
    {
        CapturedGraph graph{stream};
        auto const block = take(pool, bytes, stream);
        fill(block, 1, stream);
        pool.free(block.data, stream);
        graph.end();
        expectMemoryIsKeptFor(graph, block);
    }
}

TEST_P(PoolCapture, KeepsABlockAllocatedInItAndFreedLater)
{
    CapturedGraph graph{stream};
    auto const block = take(pool, kLarge, stream);
    fill(block, 1, stream);
    graph.end();
    pool.free(block.data, stream);
    expectMemoryIsKeptFor(graph, block);
}

TEST_P(PoolCapture, KeepsAnOlderBlockFreedInItEvenFromItself)
{
    auto const block = take(pool, kLarge, stream);
    CapturedGraph graph{stream};
    fill(block, 1, stream);
    pool.free(block.data, stream);
    auto const next = take(pool, kLarge, stream);
    fill(next, 3, stream);
    pool.free(next.data, stream);
    graph.end();
    expectMemoryIsKeptFor(graph, block);
}

TEST_P(PoolCapture, KeepsABlockRecordedInIt)
{
    for (bool const untilFreed : {true, false})
    {
        auto const block = take(pool, kLarge, other);
        CapturedGraph graph{stream};
        fill(block, 1, stream);
        untilFreed ? pool.recordStream(block.data, stream) : static_cast<void>(pool.recordUse(block.data, stream));
        graph.end();
        pool.free(block.data, other);
        expectMemoryIsKeptFor(graph, block);
    }
}

TEST_P(PoolCapture, ReusesItsOwnBlocks)
{
    CapturedGraph graph{stream};
    for (auto const bytes : {kSmall, kLarge})
    {
        auto* const block = pool.allocate(bytes, stream);
        pool.free(block, stream);
        EXPECT_EQ(pool.allocate(bytes, stream), block);
    }
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

TEST_P(PoolCapture, SharesNoBlockWithAnotherGraph)
{
    CapturedGraph first{stream};
    auto const block = take(pool, kLarge, stream);
    pool.free(block.data, stream);
    first.end();
    CapturedGraph second{stream};
    EXPECT_FALSE(take(pool, kLarge, stream).overlaps(block));
    second.end();
}

TEST_P(PoolCapture, TakesNoBlockThatItsStreamStillUses)
{
    StreamGate gate{stream};
    auto const block = take(pool, kLarge, stream);
    pool.free(block.data, stream);
    // The graph may be launched on any stream, so the order of this one does not protect the block.
    CapturedGraph graph{stream};
    EXPECT_FALSE(take(pool, kLarge, stream).overlaps(block));
    gate.release();
    graph.end();
}

TEST_P(PoolCapture, KeepsBothAddressesOfPagesThatMovedInIt)
{
    pool.setLimit(Checkerboard::kLimit);
    CapturedGraph graph{stream};
    Checkerboard const board{pool, stream};
    board.fillAndFreeHoles(pool, 1, stream);
    auto const joined = take(pool, Checkerboard::kJoined, stream);
    pool.free(joined.data, stream);
    freeAll(pool, board.kept, stream);
    graph.end();
    EXPECT_GT(pool.getStats().pagesMoved, 0U);
    pool.setLimit(PoolOptions::kNoLimit);
    expectMemoryIsKeptFor(graph, joined);
}

TEST_P(PoolCapture, KeepsItsBlocksWhileALaunchOutlivesTheGraph)
{
    CapturedGraph graph{stream};
    auto const block = take(pool, kLarge, stream);
    fill(block, 1, stream);
    pool.free(block.data, stream);
    graph.end();
    BlockedStream busy;
    graph.launch(busy);
    graph.destroy();

    auto const taken = drain(pool, kLarge, 2, stream);
    busy.release();
    graph.reset();
    synchronize(busy);
    EXPECT_TRUE(allHold(taken, 2));
    freeAll(pool, taken, stream);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolCapture, GivesNothingUpAtTheLimitUntilTheGraphIsGone)
{
    pool.setLimit(kLarge);
    CapturedGraph graph{stream};
    auto* const block = pool.allocate(kLarge, stream);
    EXPECT_THROW(static_cast<void>(pool.allocate(kLarge, stream)), OutOfMemory);
    pool.free(block, stream);
    graph.end();
    EXPECT_THROW(static_cast<void>(pool.allocate(kLarge, other)), OutOfMemory);
    graph.reset();
    EXPECT_EQ(pool.allocate(kLarge, other), block);
}

TEST_P(PoolCapture, WaitsOnTheHostAtTheLimit)
{
    pool.setLimit(kLarge);
    BlockedStream busy;
    auto* const block = pool.allocate(kLarge, busy);
    pool.free(block, busy);
    CapturedGraph graph{stream};
    busy.releaseAfter();
    EXPECT_EQ(pool.allocate(kLarge, stream), block);
    EXPECT_TRUE(busy.isReleased());
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

TEST_P(PoolCapture, SurvivesWhatThisThreadAndOthersDoOnOtherStreams)
{
    pool.setLimit(Checkerboard::kLimit);
    AnyStream const raw{StreamKind::kRAW};
    auto const work = [&]
    {
        Checkerboard const board{pool, other};
        EXPECT_TRUE(pool.recordUse(board.holes.front().data, raw));
        board.freeHoles(pool, other);
        pool.free(pool.allocate(Checkerboard::kJoined, raw), raw);
        freeAll(pool, board.kept, other);
        pool.trim();
        pool.validate();
    };
    CapturedGraph graph{stream};
    work();
    std::jthread{work}.join();
    EXPECT_GT(pool.getStats().pagesMoved, 0U);
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

// Such a block waits for the whole device, and asking about that ruins every capture.
TEST_P(PoolCapture, SurvivesAMissWhileABlockWaitsForAForeignStream)
{
    enum class Call
    {
        kALLOCATE,
        kFREE,
        kRECORD
    };
    AnyStream const raw{StreamKind::kRAW};
    for (auto const call : {Call::kALLOCATE, Call::kFREE, Call::kRECORD})
    {
        DevicePool fresh;
        auto* const older = fresh.allocate(kSmall, other);
        auto* const lent = fresh.allocate(kSmall, other);
        fresh.recordStream(lent, raw);
        fresh.free(lent, other);

        CapturedGraph graph{stream};
        call == Call::kALLOCATE   ? static_cast<void>(fresh.allocate(kLarge, stream))
            : call == Call::kFREE ? fresh.free(older, stream)
                                  : fresh.recordStream(older, stream);
        std::jthread{[&] { static_cast<void>(fresh.allocate(kLarge, other)); }}.join();
        EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS) << "after call " << static_cast<int>(call);
    }
}

TEST_P(PoolCapture, SurvivesTrimWhileABlockWaitsForAForeignStream)
{
    AnyStream const raw{StreamKind::kRAW};
    auto* const lent = pool.allocate(kSmall, other);
    pool.recordStream(lent, raw);
    pool.free(lent, other);
    CapturedGraph graph{stream};
    pool.free(pool.allocate(kLarge, stream), stream);
    std::jthread{[&] { pool.trim(); }}.join();
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
    graph.reset();
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolCapture, SurvivesAnotherStreamsMissAtTheLimit)
{
    AnyStream const raw{StreamKind::kRAW};
    pool.setLimit(2 * kLarge);
    auto* const lent = pool.allocate(kLarge, other);
    auto* const older = pool.allocate(kLarge, other);
    pool.recordStream(lent, raw);
    pool.free(lent, other);
    CapturedGraph graph{stream};
    pool.recordStream(older, stream);
    EXPECT_THROW(static_cast<void>(pool.allocate(kLarge, other)), OutOfMemory);
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
    EXPECT_NE(pool.allocate(kLarge, other), nullptr);
}

TEST_P(PoolCapture, HoldsUpNoForeignStreamsBlockOnceItHasEnded)
{
    AnyStream const raw{StreamKind::kRAW};
    CapturedGraph graph{stream};
    static_cast<void>(pool.allocate(kSmall, stream));
    graph.end();
    auto* const lent = pool.allocate(kLarge, other);
    pool.recordStream(lent, raw);
    pool.free(lent, other);
    pool.trim();
    EXPECT_EQ(pool.getStats().heldBytes, 0U);
}

TEST(PoolCaptureWarmUp, LeavesItsMemoryToTheCaptureOnceSynchronised)
{
    CudaStream const stream;
    DevicePool pool{{.limit = 2 * kLarge}};
    auto* const older = pool.allocate(kLarge, stream);
    auto* const warm = pool.allocate(kLarge, stream);
    pool.free(warm, stream);
    stream.synchronize();
    CapturedGraph graph{stream};
    pool.free(older, stream);
    EXPECT_EQ(pool.allocate(kLarge, stream), warm);
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

TEST_P(PoolCapture, LosesNoMemoryWhenItIsRuined)
{
    auto* const older = pool.allocate(kLarge, stream);
    CapturedGraph graph{stream};
    auto* const newer = pool.allocate(kLarge, stream);
    EXPECT_NE(cuStreamQuery(StreamRef{stream}.get()), CUDA_SUCCESS);
    pool.free(pool.allocate(kLarge, stream), stream);
    pool.free(newer, stream);
    pool.free(older, stream);
    EXPECT_NE(graph.tryEnd(), CUDA_SUCCESS);
    graph.reset();
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST(PoolCaptureBlock, IsAwaitedByThePoolsDestructionThoughItsGraphLives)
{
    std::optional<DevicePool> pool{std::in_place};
    BlockedStream busy;
    CapturedGraph graph{busy};
    auto const block = take(*pool, kLarge, busy);
    graph.end();
    fill(block, 1, busy);
    pool->free(block.data, busy);
    busy.releaseAfter();
    pool.reset();
    EXPECT_TRUE(busy.isReleased());
}

TEST(PoolCaptureElsewhere, SurvivesAMissThoughThePoolHasNeverMetItsStream)
{
    DevicePool pool;
    CudaStream const stream;
    CudaStream const other;
    AnyStream const raw{StreamKind::kRAW};
    auto* const lent = pool.allocate(kSmall, other);
    pool.recordStream(lent, raw);
    pool.free(lent, other);
    CapturedGraph graph{stream};
    EXPECT_NE(pool.allocate(kLarge, other), nullptr);
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

TEST(PoolCaptureBranch, ReusesNoBlockOfAParallelBranch)
{
    DevicePool pool;
    CudaStream const main;
    CudaStream const branch;
    CudaEvent const event;
    CapturedGraph graph{main};
    main.record(event);
    branch.wait(event);
    auto const block = take(pool, kLarge, main);
    fill(block, 1, main);
    pool.free(block.data, main);
    auto const parallel = take(pool, kLarge, branch);
    fill(parallel, 2, branch);
    branch.record(event);
    main.wait(event);
    graph.end();
    graph.launch(main);
    main.synchronize();
    EXPECT_TRUE(holds(block, 1));
    EXPECT_TRUE(holds(parallel, 2));
}

} // namespace
} // namespace tensorhold::test
