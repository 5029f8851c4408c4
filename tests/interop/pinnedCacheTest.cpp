// How the framework's pinned cache gives way to other users of pinned memory, and its private pools.

#include "tensorhold/detail/interop/framework/pinnedCache.h"

#include "support/blockedStream.h"
#include "support/standIn.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/memoryPool.h"
#include "tensorhold/memory/pinned.h"
#include "tensorhold/runtime/bufferManager.h"

#include <array>
#include <thread>

namespace tensorhold::test
{
namespace
{

class IdlePinnedChunks : public testing::Test
{
protected:
    void SetUp() override
    {
        trimPinned();
        mBefore = getPinnedStats().bytes;
        mCache.free(mCache.allocate(1).address);
        mCache.free(mCache.allocate(4 * kMiB).address);
        ASSERT_EQ(cached(), 6 * kMiB);
    }

    void TearDown() override
    {
        setPinnedLimit(mLimit);
    }

    [[nodiscard]] std::size_t cached() const
    {
        return mCache.getStats().chunkBytes.current;
    }

    std::size_t const mLimit = getPinnedLimit();
    std::size_t mBefore{};
    detail::framework::PinnedCache mCache;
};

TEST_F(IdlePinnedChunks, GoAtATrimButLiveAndBusyOnesStay)
{
    auto* const live = mCache.allocate(1).address;
    auto* const busy = mCache.allocate(8 * kMiB).address;
    trimPinned();
    EXPECT_EQ(cached(), 10 * kMiB);
    {
        BlockedStream stream;
        StreamRef const ref = stream;
        ASSERT_TRUE(mCache.recordStream(busy, {ref.get(), ref.getDevice()}));
        mCache.free(busy);
        trimPinned();
        EXPECT_EQ(cached(), 10 * kMiB);
    }
    require(cuCtxSynchronize());
    mCache.free(live);
    trimPinned();
    EXPECT_EQ(getPinnedStats().bytes, mBefore);
}

TEST_F(IdlePinnedChunks, GoWhenARequestMeetsTheLimit)
{
    setPinnedLimit(mBefore + 6 * kMiB);
    EXPECT_NO_THROW(BufferManager::pinned(6 * kMiB).reset());
    EXPECT_EQ(cached(), 0U);
}

TEST_F(IdlePinnedChunks, GoWhenTheLimitIsLowered)
{
    setPinnedLimit(mBefore);
    EXPECT_EQ(cached(), 0U);
}

TEST_F(IdlePinnedChunks, GoWhenTheDriverCanPinNoMore)
{
    SKIP_UNLESS_STAND_IN("injects a fault");
    InjectedFault const fault{1, "cuMemHostRegister", CUDA_ERROR_OUT_OF_MEMORY};
    EXPECT_NO_THROW(BufferManager::pinned(kMiB).reset());
    EXPECT_EQ(cached(), 0U);
}

TEST_F(IdlePinnedChunks, PoolsThatTrimEachOtherAsTheyGrowDoNotDeadlock)
{
    auto& processPool = PinnedPoolAllocator::getPool();
    auto const chunkSize = processPool.getChunkSize();
    processPool.setChunkSize(2 * kMiB);
    setPinnedLimit(mBefore + 3 * kMiB);
    auto const churn = [](auto const& allocateAndFree)
    {
        return std::jthread{[allocateAndFree]
            {
                for (int step = 0; step < 200; ++step)
                {
                    try
                    {
                        allocateAndFree();
                    }
                    catch (OutOfMemory const&)
                    {
                        trimPinned(); // Another thread has the one chunk that fits.
                    }
                }
            }};
    };
    {
        std::array const threads{churn([this] { mCache.free(mCache.allocate(1).address); }),
            churn([this] { mCache.free(mCache.allocate(2 * kMiB).address); }),
            churn([] { BufferManager::pinnedPool(1).reset(); })};
    }
    processPool.setChunkSize(chunkSize);
    trimPinned();
    EXPECT_EQ(getPinnedStats().bytes, mBefore);
}

class PinnedPrivatePool : public IdlePinnedChunks
{
protected:
    static constexpr detail::framework::PoolId kPool{0, 1};

    void SetUp() override
    {
        IdlePinnedChunks::SetUp();
        mCache.createPool(kPool);
    }

    [[nodiscard]] void* allocateInPool(std::size_t bytes)
    {
        mCache.beginRoute(kPool);
        auto const block = mCache.allocate(bytes);
        mCache.endRoute(kPool);
        EXPECT_EQ(block.pool, kPool);
        return block.address;
    }
};

TEST_F(PinnedPrivatePool, SharesNoChunkAndUnpinsOnlyItsOwnWhenReleased)
{
    mCache.free(allocateInPool(4 * kMiB));
    EXPECT_EQ(cached(), 10 * kMiB);
    mCache.releasePool(kPool);
    EXPECT_EQ(cached(), 6 * kMiB);
    EXPECT_FALSE(mCache.hasPool(kPool));
}

TEST_F(PinnedPrivatePool, IsReleasedWithoutWaitingAndKeepsLiveAndBusyBlocks)
{
    auto* const live = allocateInPool(1);
    auto* const busy = allocateInPool(8 * kMiB);
    {
        BlockedStream stream;
        StreamRef const ref = stream;
        ASSERT_TRUE(mCache.recordStream(busy, {ref.get(), ref.getDevice()}));
        mCache.free(busy);
        mCache.releasePool(kPool);
        EXPECT_EQ(cached(), 16 * kMiB);
    }
    EXPECT_FALSE(mCache.retainPool(kPool));
    EXPECT_THROW(mCache.beginRoute(kPool), Error);
    EXPECT_THROW(mCache.releasePool(kPool), Error);
    require(cuCtxSynchronize());
    EXPECT_EQ(mCache.free(live).pool, kPool);
    mCache.trim();
    EXPECT_EQ(cached(), 0U);
    EXPECT_FALSE(mCache.hasPool(kPool));
}

TEST_F(PinnedPrivatePool, BlocksThatOutliveTheirPoolsDoNotPileUpChunks)
{
    std::size_t first = 0;
    for (unsigned long long batch = 1; batch <= 8; ++batch)
    {
        detail::framework::PoolId const own{batch, 0};
        mCache.createPool(own);
        mCache.beginRoute(own);
        auto const block = mCache.allocate(4 * kMiB);
        mCache.endRoute(own);
        mCache.releasePool(own);
        mCache.free(block.address);
        first = batch == 1 ? cached() : first;
        EXPECT_EQ(cached(), first);
    }
    mCache.trim();
}

TEST_F(PinnedPrivatePool, GivesWayAtTheLimit)
{
    mCache.free(allocateInPool(4 * kMiB));
    setPinnedLimit(mBefore + 10 * kMiB);
    EXPECT_NO_THROW(BufferManager::pinned(10 * kMiB).reset());
    EXPECT_EQ(cached(), 0U);
    EXPECT_EQ(mCache.getUserCount(kPool), 1);
}

TEST_F(PinnedPrivatePool, RefusesASecondPoolOfOneNameAndRoutesThatEndOutOfOrder)
{
    constexpr detail::framework::PoolId kInner{0, 2};
    EXPECT_THROW(mCache.createPool(kPool), Error);
    EXPECT_THROW(mCache.createPool({}), Error);
    EXPECT_THROW(mCache.endRoute(kPool), Error);
    EXPECT_THROW(mCache.endRoute({}), Error);
    mCache.createPool(kInner);
    mCache.beginRoute(kPool);
    mCache.beginRoute(kInner);
    EXPECT_THROW(mCache.endRoute(kPool), Error);
    mCache.endRoute(kInner);
    mCache.endRoute(kPool);
    EXPECT_EQ(mCache.getUserCount(kPool), 1);
}

TEST_F(PinnedPrivatePool, ThreadsMakeShareAndListPoolsAtOnceAndTheirRoutesEndWithThem)
{
    auto const work = [this](unsigned long long index)
    {
        for (int step = 0; step < 20; ++step)
        {
            detail::framework::PoolId const own{index, step};
            mCache.createPool(own);
            mCache.beginRoute(own);
            auto const block = mCache.allocate(1);
            EXPECT_EQ(block.pool, own);
            mCache.free(allocateInPool(1));
            mCache.releasePool(own);
            mCache.endRoute(own);
            EXPECT_EQ(std::ranges::count(mCache.listSegments(), own, &detail::framework::Segment::pool), 1);
            mCache.free(block.address);
            mCache.trim();
        }
        mCache.beginRoute(kPool);
    };
    {
        std::array const threads{std::jthread{work, 1}, std::jthread{work, 2}, std::jthread{work, 3}};
    }
    EXPECT_EQ(mCache.getUserCount(kPool), 1);
    mCache.trim();
    EXPECT_TRUE(mCache.listSegments().empty());
}

} // namespace
} // namespace tensorhold::test
