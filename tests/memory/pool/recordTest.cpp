// Uses of a block beyond the stream that frees it.

#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"

#include <optional>

namespace tensorhold::test
{
namespace
{

class RecordedStream : public testing::TestWithParam<StreamKind>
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
        require(cuCtxSynchronize());
    }

    //! A block that `owner` has freed, and that `user` will fill with 1 once it runs.
    Span lendAndFree(std::size_t bytes)
    {
        auto const block = take(*pool, bytes, owner);
        pool->recordStream(block.at(bytes - 1), user);
        fill(block, 1, user);
        pool->free(block.data, owner);
        return block;
    }

    std::optional<DevicePool> pool{std::in_place};
    CudaStream owner;
    AnyStream user{GetParam()};
    StreamGate gate{user};
};

INSTANTIATE_TEST_SUITE_P(, RecordedStream,
    testing::Values(StreamKind::kOWN, StreamKind::kRAW, StreamKind::kLEGACY, StreamKind::kPER_THREAD),
    [](auto const& test) { return nameOf(test.param); });

TEST_P(RecordedStream, KeepsABlockEvenFromTheStreamThatFreedIt)
{
    lendAndFree(kSmall);
    lendAndFree(kLarge);
    EXPECT_EQ(pool->getStats().heldBytes, kSmall + kLarge);
    EXPECT_EQ(pool->getStats().liveBytes, 0U);
    auto const small = drain(*pool, kSmall, 2, owner);
    auto const large = drain(*pool, kLarge, 2, owner);
    finish();
    EXPECT_TRUE(allHold(small, 2));
    EXPECT_TRUE(allHold(large, 2));
}

TEST_P(RecordedStream, KeepsABlockForTheWorkQueuedBeforeRecordUse)
{
    auto const block = take(*pool, kLarge, owner);
    fill(block, 1, user);
    EXPECT_TRUE(pool->recordUse(block.at(kLarge / 2), user));
    pool->free(block.data, owner);
    auto const taken = drain(*pool, kLarge, 2, owner);
    finish();
    EXPECT_TRUE(allHold(taken, 2));
    freeAll(*pool, taken, owner);
    EXPECT_TRUE(trimsToNothing(*pool));
}

TEST_P(RecordedStream, CountsTheLatestOfItsUses)
{
    finish();
    auto const block = take(*pool, kLarge, owner);
    EXPECT_TRUE(pool->recordUse(block.data, user));
    finish();
    StreamGate const later{user};
    EXPECT_TRUE(pool->recordUse(block.data, user));
    pool->free(block.data, owner);
    EXPECT_FALSE(anyOverlaps(drain(*pool, kLarge, 2, owner), block));
}

TEST_P(RecordedStream, IsRememberedAmongManyShortLivedStreams)
{
    auto const block = take(*pool, kLarge, owner);
    pool->recordStream(block.data, user);
    for (int count = 0; count < 70; ++count)
    {
        // Each is a new stream to the pool.
        pool->recordStream(block.data, CudaStream::vouchFor(owner.get(), 0));
    }
    pool->free(block.data, owner);
    EXPECT_FALSE(anyOverlaps(drain(*pool, kLarge, 2, owner), block));
}

TEST_P(RecordedStream, MakesAStreamButNotTheHostWaitAtTheLimit)
{
    pool->setLimit(kLarge);
    lendAndFree(kLarge);
    auto const block = take(*pool, kLarge, owner);
    fill(block, 2, owner);
    EXPECT_FALSE(gate.isReleased());
    EXPECT_EQ(cuStreamQuery(owner.get()), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(pool->getStats().heldBytes, 0U);
    finish();
    EXPECT_TRUE(holds(block, 2));
}

TEST_P(RecordedStream, IsAwaitedByTrim)
{
    lendAndFree(kLarge);
    gate.releaseAfter();
    EXPECT_TRUE(trimsToNothing(*pool));
    EXPECT_TRUE(gate.isReleased());
}

TEST_P(RecordedStream, IsAwaitedByThePoolsDestruction)
{
    lendAndFree(kLarge);
    gate.releaseAfter();
    pool.reset();
    EXPECT_TRUE(gate.isReleased());
}

TEST_P(RecordedStream, CostsNothingIfItFreesTheBlockItself)
{
    auto* const block = pool->allocate(kLarge, user);
    pool->recordStream(block, user);
    pool->free(block, user);
    EXPECT_EQ(pool->getStats().heldBytes, 0U);
    EXPECT_EQ(pool->allocate(kLarge, user), block);
}

TEST(RecordStream, OutlastsAStreamDestroyedBeforeTheFree)
{
    for (auto const kind : {StreamKind::kOWN, StreamKind::kRAW})
    {
        SCOPED_TRACE(nameOf(kind));
        DevicePool pool;
        CudaStream const owner;
        auto const block = take(pool, kLarge, owner);
        std::optional<AnyStream> user{kind};
        StreamGate gate{*user};
        pool.recordStream(block.data, *user);
        fill(block, 1, *user);
        user.reset();
        pool.free(block.data, owner);

        auto const taken = drain(pool, kLarge, 2, owner);
        gate.release();
        require(cuCtxSynchronize());
        EXPECT_TRUE(allHold(taken, 2));
        freeAll(pool, taken, owner);
        EXPECT_TRUE(trimsToNothing(pool));
    }
}

TEST(RecordStream, AlsoWaitsForTheStreamThatFrees)
{
    DevicePool pool;
    CudaStream const user;
    BlockedStream const owner;
    auto const block = take(pool, kLarge, owner);
    pool.recordStream(block.data, user);
    pool.free(block.data, owner);
    user.synchronize();
    EXPECT_FALSE(anyOverlaps(drain(pool, kLarge, 2, user), block));
}

TEST(RecordUse, DoesNotWaitForAForeignStreamsLaterWork)
{
    DevicePool pool;
    CudaStream const owner;
    AnyStream const user{StreamKind::kRAW};
    auto* const block = pool.allocate(kLarge, owner);
    EXPECT_TRUE(pool.recordUse(block, user));
    StreamGate const later{user};
    pool.free(block, owner);
    EXPECT_TRUE(trimsToNothing(pool));
    EXPECT_FALSE(later.isReleased());
}

TEST(Hold, KeepsAFreedBlocksAddressAndContents)
{
    for (auto const bytes : {kSmall, kLarge})
    {
        DevicePool pool;
        auto const block = filled(take(pool, bytes), 1, {});
        auto hold = pool.hold(block.at(bytes / 2));
        pool.free(block.data);
        EXPECT_THROW(pool.free(block.data), Error);
        pool.trim();
        freeAll(pool, drain(pool, bytes, 2, {}));
        EXPECT_TRUE(holds(block, 1));
        EXPECT_EQ(pool.getStats().heldBytes, bytes);
        hold.reset();
        EXPECT_TRUE(trimsToNothing(pool));
    }
}

TEST(Hold, LastsUntilTheLastOneGoes)
{
    for (auto const pages : {PageKind::kGPU, PageKind::kHOST})
    {
        DevicePool pool{{.pages = pages, .limit = kLarge}};
        auto* const block = pool.allocate(kLarge);
        auto first = pool.hold(block);
        {
            auto second = pool.hold(block);
            DevicePool::Hold const moved{std::move(second)};
            pool.free(block);
            first = {};
            first.reset();
            EXPECT_THROW(static_cast<void>(pool.allocate(kLarge)), OutOfMemory);
        }
        EXPECT_EQ(pool.allocate(kLarge), block);
        pool.validate();
    }
}

TEST(Hold, DroppedBeforeTheFreeLeavesAnOrdinaryBlock)
{
    DevicePool pool;
    auto* const block = pool.allocate(kLarge);
    pool.hold(block).reset();
    pool.free(block);
    EXPECT_EQ(pool.getStats().heldBytes, 0U);
    EXPECT_EQ(pool.allocate(kLarge), block);
}

TEST(Hold, DoesNotReplaceTheWaitForTheStreamThatFreed)
{
    DevicePool pool;
    CudaStream const other;
    BlockedStream const busy;
    auto const block = take(pool, kLarge, busy);
    auto hold = pool.hold(block.data);
    pool.free(block.data, busy);
    hold.reset();
    EXPECT_FALSE(anyOverlaps(drain(pool, kLarge, 2, other), block));
}

} // namespace
} // namespace tensorhold::test
