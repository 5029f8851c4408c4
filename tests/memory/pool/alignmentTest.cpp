// Aligned blocks, and blocks for a library that names no stream.

#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/standIn.h"

#include <random>

namespace tensorhold::test
{
namespace
{

TEST(PoolAlignment, RandomBlocksAreAlignedApartAndAllComeBack)
{
    for (auto const pages : {PageKind::kGPU, PageKind::kHOST})
    {
        DevicePool pool{{.pages = pages}};
        std::array<CudaStream, 2> const streams;
        std::mt19937 random{5};
        std::vector<std::pair<Span, CudaStream const*>> live;
        for (int step = 0; step < 400; ++step)
        {
            auto const& stream = streams[random() % 2];
            auto const alignment = std::size_t{1} << random() % 22;
            auto const bytes = 1 + random() % (random() % 3 == 0 ? 2 * kMiB : kSmall);
            Span const block{random() % 4 == 0 ? pool.allocateForAnyStream(bytes, alignment)
                                               : pool.allocateAligned(bytes, alignment, stream),
                bytes};
            ASSERT_EQ(devicePointer(block.data) % alignment, 0) << step;
            ASSERT_TRUE(std::ranges::none_of(live, [&](auto const& other) { return block.overlaps(other.first); }));
            live.emplace_back(block, &stream);
            if (live.size() > 12)
            {
                std::swap(live[random() % live.size()], live.back());
                step % 5 == 0 ? pool.freeAfterDevice(live.back().first.data)
                              : pool.free(live.back().first.data, *live.back().second);
                live.pop_back();
            }
            pool.validate();
        }
        std::ranges::for_each(live, [&](auto const& each) { pool.free(each.first.data, *each.second); });
        EXPECT_TRUE(trimsToNothing(pool));
    }
}

TEST(PoolAlignment, ThePaddingStaysFree)
{
    DevicePool pool;
    auto* const first = pool.allocate(256);
    auto* const aligned = pool.allocateAligned(256, 4 * kKiB);
    EXPECT_EQ(pool.getStats().usedBytes, 512);
    auto* const between = pool.allocate(256);
    EXPECT_TRUE(first < between && between < aligned);
}

TEST(PoolAlignment, PaddingThatQueuedWorkUsesReachesNoOtherStream)
{
    DevicePool pool;
    BlockedStream busy;
    auto const used = take(pool, kSmall, busy);
    fill(used, 1, busy);
    pool.free(used.data, busy);
    static_cast<void>(pool.allocateAligned(256, 4 * kKiB, busy));
    EXPECT_FALSE(used.overlaps(take(pool, 256, CudaStream{})));
    EXPECT_FALSE(used.overlaps({pool.allocateForAnyStream(256), 256}));
}

TEST(PoolAlignment, RefusesWhatIsNoAlignment)
{
    DevicePool pool;
    EXPECT_THROW_WITH(pool.allocateAligned(1, 768), Error, "768 is not a power of two");
    EXPECT_THROW_WITH(pool.allocateForAnyStream(1, 4 * kMiB), Error, "up to 2097152");
    EXPECT_EQ(pool.allocateAligned(0, 512), nullptr);
}

TEST(PoolForAnyStream, WaitsAtTheLimitForEveryStreamThatRanAtTheFree)
{
    DevicePool pool{{.limit = kLarge}};
    Span const first{pool.allocateForAnyStream(kLarge), kLarge};
    BlockedStream running;
    fill(first, 1, running);
    pool.freeAfterDevice(first.data);
    running.releaseAfter();
    EXPECT_NE(pool.allocateForAnyStream(kLarge), nullptr);
    EXPECT_TRUE(running.isReleased());
}

TEST(PoolForAnyStream, GivesUpIdlePagesWhenItsStreamFindsNoRoom)
{
    SKIP_UNLESS_STAND_IN("it fails a driver call");
    DevicePool pool;
    pool.free(pool.allocate(8 * kLarge));
    InjectedFault const fault{1, "cuStreamCreateWithPriority", CUDA_ERROR_OUT_OF_MEMORY};
    EXPECT_NE(pool.allocateForAnyStream(1), nullptr);
    EXPECT_TRUE(fault.fired());
    EXPECT_LT(pool.getStats().reservedBytes, 8 * kLarge);
}

TEST(PoolForAnyStream, ReusesMemoryOnceTheDeviceHasPassedItsFree)
{
    DevicePool pool;
    for (int step = 0; step < 200; ++step)
    {
        pool.freeAfterDevice(pool.allocateForAnyStream(kLarge));
        require(cuCtxSynchronize());
    }
    EXPECT_LE(pool.getStats().reservedBytes, 8 * kLarge);
}

} // namespace
} // namespace tensorhold::test
