// What a held-up stream has freed. The stand-in also fails a test whose queued work meets an unmapped address.

#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "tensorhold/device/device.h"

#include <optional>
#include <thread>

namespace tensorhold::test
{
namespace
{

class HeldUpStream : public testing::TestWithParam<StreamKind>
{
protected:
    void TearDown() override
    {
        finish();
        if (pool)
        {
            pool->validate();
        }
    }

    void finish()
    {
        gate.release();
        synchronize(busy);
        synchronize(other);
    }

    //! A block that `busy` has freed, and will fill with 1 once it runs.
    Span freeWithWorkQueued(std::size_t bytes)
    {
        auto const block = take(*pool, bytes, busy);
        fill(block, 1, busy);
        pool->free(block.data, busy);
        return block;
    }

    //! The block that took the pages of `board`'s holes, which `busy` will fill with 1 at their old addresses.
    Span moveWithWorkQueued()
    {
        pool->setLimit(Checkerboard::kLimit);
        board.emplace(*pool, busy);
        board->fillAndFreeHoles(*pool, 1, busy);
        auto const joined = take(*pool, Checkerboard::kJoined, busy);
        EXPECT_GT(pool->getStats().pagesMoved, 0U);
        return joined;
    }

    std::optional<DevicePool> pool{std::in_place};
    std::optional<Checkerboard> board;
    CudaStream other;
    AnyStream busy{GetParam()};
    StreamGate gate{busy};
};

INSTANTIATE_TEST_SUITE_P(, HeldUpStream,
    testing::Values(
        StreamKind::kOWN, StreamKind::kVOUCHED, StreamKind::kRAW, StreamKind::kLEGACY, StreamKind::kPER_THREAD),
    [](auto const& test) { return nameOf(test.param); });

TEST_P(HeldUpStream, ReusesItsOwnBlocksAtOnce)
{
    for (auto const bytes : {kSmall, kLarge})
    {
        auto const block = freeWithWorkQueued(bytes);
        EXPECT_EQ(pool->allocate(bytes, busy), block.data);
    }
}

TEST_P(HeldUpStream, KeepsItsSmallBlocksFromOtherStreams)
{
    auto const block = freeWithWorkQueued(kSmall);
    auto const taken = drain(*pool, kSmall, 2, other);
    finish();
    EXPECT_FALSE(anyOverlaps(taken, block));
    EXPECT_TRUE(allHold(taken, 2));
}

TEST_P(HeldUpStream, KeepsItsLargeBlocksAndTheirPagesFromOtherStreams)
{
    auto const block = freeWithWorkQueued(kLarge);
    auto const taken = drain(*pool, kLarge, 2, other);
    auto const small = drain(*pool, kMiB, 2, other);
    finish();
    EXPECT_FALSE(anyOverlaps(taken, block));
    EXPECT_TRUE(allHold(taken, 2));
    EXPECT_TRUE(allHold(small, 2));
}

TEST_P(HeldUpStream, GivesUpItsBlocksOnceItHasRun)
{
    pool->setLimit(2 * kLarge);
    auto const block = freeWithWorkQueued(kLarge);
    EXPECT_NE(pool->allocate(kLarge, other), block.data);
    finish();
    EXPECT_EQ(pool->allocate(kLarge, other), block.data);
    EXPECT_EQ(pool->getStats().streamWaits, 0U);
}

TEST_P(HeldUpStream, DoesNotKeepABlockForWorkQueuedAfterAnotherStreamAskedForIt)
{
    pool->setLimit(2 * kLarge);
    auto const block = freeWithWorkQueued(kLarge);
    static_cast<void>(pool->allocate(kLarge, other));
    finish();
    StreamGate const later{busy};
    EXPECT_EQ(pool->allocate(kLarge, other), block.data);
    EXPECT_EQ(pool->getStats().streamWaits, 0U);
}

TEST_P(HeldUpStream, MovesItsPagesWithoutStallingTheHostOrLosingTheOldAddresses)
{
    auto const joined = moveWithWorkQueued();
    EXPECT_FALSE(gate.isReleased());
    finish();
    EXPECT_TRUE(holds(joined, 1));
}

TEST_P(HeldUpStream, KeepsMovedPagesAndTheirOldAddressesFromOtherStreams)
{
    pool->free(moveWithWorkQueued().data, busy);
    pool->setLimit(PoolOptions::kNoLimit);
    auto const taken = drain(*pool, kLarge, 2, other);
    finish();
    EXPECT_TRUE(allHold(taken, 2));
    for (auto const hole : board->holes)
    {
        EXPECT_FALSE(anyOverlaps(taken, hole));
    }
}

TEST_P(HeldUpStream, MakesAnotherStreamButNotTheHostWaitAtTheLimit)
{
    pool->setLimit(kLarge);
    freeWithWorkQueued(kLarge);
    auto const block = take(*pool, kLarge, other);
    fill(block, 2, other);
    EXPECT_FALSE(gate.isReleased());
    EXPECT_GT(pool->getStats().streamWaits, 0U);
    EXPECT_EQ(cuStreamQuery(other.get()), CUDA_ERROR_NOT_READY);
    finish();
    EXPECT_TRUE(holds(block, 2));
}

TEST_P(HeldUpStream, StillGuardsWhatAWaitingStreamTookAndDidNotUse)
{
    pool->setLimit(2 * kLarge);
    freeWithWorkQueued(2 * kLarge);
    static_cast<void>(pool->allocate(kLarge, other));
    pool->setLimit(PoolOptions::kNoLimit);
    CudaStream const third;
    auto const taken = drain(*pool, kLarge, 2, third);
    finish();
    EXPECT_TRUE(allHold(taken, 2));
}

TEST_P(HeldUpStream, DelaysNoStreamForARequestThatCannotFit)
{
    pool->setLimit(2 * kLarge);
    static_cast<void>(pool->allocate(kLarge, other));
    freeWithWorkQueued(kLarge);
    EXPECT_THROW(static_cast<void>(pool->allocate(2 * kLarge, other)), OutOfMemory);
    EXPECT_EQ(pool->getStats().streamWaits, 0U);
}

TEST_P(HeldUpStream, IsAwaitedByTrim)
{
    freeWithWorkQueued(kSmall);
    freeWithWorkQueued(kLarge);
    gate.releaseAfter();
    EXPECT_TRUE(trimsToNothing(*pool));
    EXPECT_TRUE(gate.isReleased());
}

TEST_P(HeldUpStream, IsAwaitedByTrimAfterAMove)
{
    pool->free(moveWithWorkQueued().data, busy);
    freeAll(*pool, board->kept, busy);
    gate.releaseAfter();
    EXPECT_TRUE(trimsToNothing(*pool));
    EXPECT_TRUE(gate.isReleased());
}

TEST_P(HeldUpStream, IsAwaitedByThePoolsDestruction)
{
    freeWithWorkQueued(kLarge);
    gate.releaseAfter();
    pool.reset();
    EXPECT_TRUE(gate.isReleased());
}

TEST_P(HeldUpStream, IsAwaitedByThePoolsDestructionThoughWhatItFreedIsLiveAgain)
{
    static_cast<void>(moveWithWorkQueued());
    pool->setLimit(PoolOptions::kNoLimit);
    static_cast<void>(pool->allocate(kLarge, other));
    gate.releaseAfter();
    pool.reset();
    EXPECT_TRUE(gate.isReleased());
}

TEST(DestroyedStream, KeepsItsBlocksUntilItsWorkIsDone)
{
    for (auto const kind : {StreamKind::kOWN, StreamKind::kVOUCHED, StreamKind::kRAW})
    {
        SCOPED_TRACE(nameOf(kind));
        DevicePool pool;
        std::optional<AnyStream> stream{kind};
        StreamGate gate{*stream};
        auto const block = take(pool, kLarge, *stream);
        fill(block, 1, *stream);
        pool.free(block.data, *stream);
        stream.reset();

        // This one may get the same handle.
        stream.emplace(kind);
        auto const taken = drain(pool, kLarge, 2, *stream);
        gate.release();
        require(cuCtxSynchronize());
        EXPECT_TRUE(allHold(taken, 2));
        freeAll(pool, taken, *stream);
        EXPECT_TRUE(trimsToNothing(pool));
    }
}

TEST(PerThreadStream, IsAnotherStreamInEachThread)
{
    DevicePool pool;
    StreamGate gate{CU_STREAM_PER_THREAD};
    auto const block = take(pool, kLarge, CU_STREAM_PER_THREAD);
    fill(block, 1, CU_STREAM_PER_THREAD);
    pool.free(block.data, CU_STREAM_PER_THREAD);

    std::vector<Span> taken;
    std::jthread{[&]
        {
            common::setDevice(0);
            taken = drain(pool, kLarge, 2, CU_STREAM_PER_THREAD);
        }}
        .join();
    gate.release();
    synchronize(CU_STREAM_PER_THREAD);
    EXPECT_TRUE(allHold(taken, 2));
}

TEST(SynchronisedStream, GuardsWhatItFreesAfterwards)
{
    DevicePool pool;
    CudaStream const stream;
    CudaStream const other;
    pool.free(pool.allocate(kLarge, stream), stream);
    stream.synchronize();

    StreamGate const gate{stream};
    auto const block = take(pool, kLarge, stream);
    pool.free(block.data, stream);
    EXPECT_FALSE(anyOverlaps(drain(pool, kLarge, 2, other), block));
}

} // namespace
} // namespace tensorhold::test
