#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "support/expect.h"

#include <thread>

namespace tensorhold::test
{
namespace
{

using namespace std::chrono_literals;

//! Above the slack that a pool always allows itself.
constexpr std::size_t kHuge = kGiB;

TEST(DevicePoolPatience, WaitsForAnotherStreamsMemoryInPlaceOfDoubling)
{
    DevicePool pool;
    pool.setPatience(15s);
    BlockedStream busy;
    CudaStream const other;
    pool.free(pool.allocate(kHuge, busy), busy);
    std::jthread const releaser{[&](std::stop_token const& stop)
        {
            while (pool.getStats().hostWaits == 0 && !stop.stop_requested())
            {
                std::this_thread::sleep_for(1ms);
            }
            busy.releaseAfter();
        }};
    auto* const block = pool.allocate(kHuge, other);
    EXPECT_TRUE(busy.isReleased());
    EXPECT_LT(pool.getStats().peakReservedBytes, kHuge + kHuge / 10);
    EXPECT_EQ(pool.getStats().hostWaits, 1U);
    pool.free(block, other);
    pool.validate();
}

TEST(DevicePoolPatience, GrowsOnceItRunsOutAndDoesNotWaitForThatWorkAgain)
{
    DevicePool pool;
    pool.setPatience(5ms);
    BlockedStream busy;
    std::array<BlockedStream, 2> others;
    Span const first{pool.allocate(kHuge, busy), kHuge};
    pool.free(first.data, busy);
    for (auto const& other : others)
    {
        auto const block = take(pool, kHuge, other);
        EXPECT_FALSE(block.overlaps(first));
        pool.free(block.data, other);
    }
    EXPECT_EQ(pool.getStats().hostWaits, 1U);
    EXPECT_EQ(pool.getStats().streamWaits, 0U);
}

TEST(DevicePoolPatience, NeverWaitsForModestGrowthOrByDefault)
{
    for (auto const& [patience, bytes] : {std::pair{15'000ms, 64 * kMiB}, std::pair{0ms, kHuge}})
    {
        DevicePool pool;
        pool.setPatience(patience);
        BlockedStream busy;
        CudaStream const other;
        pool.free(pool.allocate(bytes, busy), busy);
        pool.free(pool.allocate(bytes, other), other);
        EXPECT_EQ(pool.getStats().hostWaits, 0U);
        EXPECT_GE(pool.getStats().reservedBytes, 2 * bytes);
    }
}

TEST(DevicePoolPatience, RefusesANegativeTime)
{
    EXPECT_THROW_WITH(DevicePool{}.setPatience(-1ms), Error, "-1 ms");
}

} // namespace
} // namespace tensorhold::test
