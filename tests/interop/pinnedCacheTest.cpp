// How the framework's pinned cache gives way to other users of pinned memory.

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
        mCache.free(mCache.allocate(1));
        mCache.free(mCache.allocate(4 * kMiB));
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
    auto* const live = mCache.allocate(1);
    auto* const busy = mCache.allocate(8 * kMiB);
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
        std::array const threads{churn([this] { mCache.free(mCache.allocate(1)); }),
            churn([this] { mCache.free(mCache.allocate(2 * kMiB)); }),
            churn([] { BufferManager::pinnedPool(1).reset(); })};
    }
    processPool.setChunkSize(chunkSize);
    trimPinned();
    EXPECT_EQ(getPinnedStats().bytes, mBefore);
}

} // namespace
} // namespace tensorhold::test
