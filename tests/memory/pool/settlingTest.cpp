// Moves that recur, and misses among many blocks and streams. Host pages that nobody touches cost no memory.

#include "memory/pool/fixtures.h"
#include "support/child.h"
#include "support/standIn.h"

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <random>

namespace tensorhold::test
{
namespace
{

constexpr std::size_t kPeak = 2 * kGiB;

//! Allocates blocks of random sizes, and frees random ones only until the next fits under kPeak. Returns the pages
//! moved.
std::uint64_t runStep(DevicePool& pool, unsigned int seed)
{
    auto const before = pool.getStats().pagesMoved;
    std::mt19937 random{seed};
    std::vector<Span> live;
    for (int index = 0; index < 300; ++index)
    {
        auto const bytes = (8 + random() % 504) * kMiB;
        while (pool.getStats().liveBytes + bytes > kPeak)
        {
            std::swap(live[random() % live.size()], live.back());
            pool.free(live.back().data);
            live.pop_back();
        }
        live.push_back(take(pool, bytes));
    }
    pool.validate();
    freeAll(pool, live);
    return pool.getStats().pagesMoved - before;
}

class RepeatedStep : public testing::TestWithParam<unsigned int>
{
};

INSTANTIATE_TEST_SUITE_P(, RepeatedStep, testing::Range(0U, 4U));

TEST_P(RepeatedStep, StopsMovingPagesWhileThereIsRoom)
{
    DevicePool pool{{.pages = PageKind::kHOST}};
    EXPECT_GT(runStep(pool, GetParam()), 0U);
    for (int pass = 1; pass < 10; ++pass)
    {
        runStep(pool, GetParam());
    }
    for (int pass = 10; pass < 15; ++pass)
    {
        EXPECT_EQ(runStep(pool, GetParam()), 0U);
    }
    EXPECT_LT(pool.getStats().peakReservedBytes, 2 * kPeak);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(RepeatedStep, StopsMovingPagesWhenAddressesAreScarce)
{
    EXPECT_TRUE(succeedsInAChild(
        []
        {
            std::size_t mappedPages = 0;
            std::ifstream{"/proc/self/statm"} >> mappedPages;
            auto const mostBytes = mappedPages * static_cast<std::size_t>(getpagesize()) + 20 * kPeak;
            rlimit const limit{mostBytes, mostBytes};
            if (setrlimit(RLIMIT_AS, &limit) != 0)
            {
                return false;
            }
            DevicePool pool{{.pages = PageKind::kHOST}};
            for (int pass = 0; pass < 10; ++pass)
            {
                runStep(pool, GetParam());
            }
            return runStep(pool, GetParam()) == 0;
        }));
}

TEST_P(RepeatedStep, GoesOnMovingThemUnderATightLimit)
{
    DevicePool pool{{.pages = PageKind::kHOST, .limit = kPeak + kPeak / 20}};
    for (int pass = 0; pass < 3; ++pass)
    {
        EXPECT_GT(runStep(pool, GetParam()), 0U);
    }
}

TEST(SettledPool, IsTightAgainOnceMemoryIsShort)
{
    DevicePool pool{{.pages = PageKind::kHOST}};
    runStep(pool, 0);
    ASSERT_GT(pool.getStats().reservedBytes, kPeak + kPeak / 5);
    pool.setLimit(kPeak + kPeak / 10);
    runStep(pool, 0);
    EXPECT_LE(pool.getStats().reservedBytes, pool.getLimit());
}

TEST(SettledPool, LeavesAnEighthOfTheDeviceToOthers)
{
    SKIP_UNLESS_STAND_IN("it needs a small device");
    constexpr auto kDevice = kPeak + kPeak / 3;
    AlteredDevice const small{{.freeBytes = kDevice}};
    DevicePool pool{{.device = small.device()}};
    for (int pass = 0; pass < 3; ++pass)
    {
        runStep(pool, 0);
    }
    EXPECT_GT(pool.getStats().peakReservedBytes, kPeak + kPeak / 10);
    EXPECT_LE(pool.getStats().peakReservedBytes, kDevice - kDevice / 8);
}

TEST(ContendedPool, StopsPassingMemoryBetweenItsStreams)
{
    SKIP_UNLESS_STAND_IN("it makes too many calls for a device's events to keep up");
    DevicePool pool;
    std::array<CudaStream, 8> const streams;
    std::array<std::array<void*, 61>, 8> blocks{};
    std::mt19937 random{1};
    auto const countMisses = [&](int steps)
    {
        auto const before = pool.getStats().misses;
        for (int step = 0; step < steps; ++step)
        {
            auto const own = random() % streams.size();
            auto& block = blocks[own][random() % blocks[own].size()];
            pool.free(block, streams[own]);
            block = pool.allocate(1 + random() % (std::size_t{512} << random() % 14), streams[own]);
        }
        return pool.getStats().misses - before;
    };
    countMisses(50'000);
    // Without the headroom, one allocation in sixteen misses.
    EXPECT_LT(countMisses(50'000), 250U);
}

TEST(CrowdedPool, KeepsToItsFirstAddresses)
{
    SKIP_UNLESS_STAND_IN("it counts reservations");
    DevicePool pool;
    auto const before = liveObjects().reservations;
    std::mt19937 random{1};
    std::vector<void*> blocks(1500);
    for (int step = 0; step < 100'000; ++step)
    {
        auto& block = blocks[random() % blocks.size()];
        pool.free(block);
        block = pool.allocate(kMiB + 1 + random() % (4 * kMiB));
    }
    EXPECT_LE(liveObjects().reservations - before, 2U);
    pool.validate();
}

TEST(CrowdedPool, FindsEveryFreePageAtTheLimit)
{
    constexpr std::size_t kHoles = 2000;
    constexpr auto kHole = 2 * kMiB;
    DevicePool pool{{.pages = PageKind::kHOST, .limit = 2 * kHoles * kHole}};
    std::vector<Span> holes;
    for (std::size_t index = 0; index < kHoles; ++index)
    {
        holes.push_back(take(pool, kHole));
        static_cast<void>(take(pool, kHole));
    }
    freeAll(pool, holes);
    for (std::size_t index = 0; index < kHoles / 2; ++index)
    {
        static_cast<void>(take(pool, 2 * kHole));
    }
    EXPECT_EQ(pool.getStats().liveBytes, pool.getLimit());
    pool.validate();
}

TEST(CrowdedPool, AsksOnlySomeOfManyStreamsAtAMissAndAllAtTheLimit)
{
    SKIP_UNLESS_STAND_IN("it counts driver calls");
    constexpr std::size_t kStreams = 200;
    DevicePool pool{{.limit = kStreams * kLarge}};
    std::vector<CudaStream> const streams(kStreams);
    std::vector<void*> blocks;
    std::ranges::transform(
        streams, std::back_inserter(blocks), [&](CudaStream const& stream) { return pool.allocate(kLarge, stream); });
    for (std::size_t index = 0; index < kStreams; ++index)
    {
        pool.free(blocks[index], streams[index]);
    }
    auto const before = callCount("cuEventRecord");
    pool.free(pool.allocate(kLarge));
    EXPECT_LT(callCount("cuEventRecord") - before, kStreams / 4);
    EXPECT_NE(pool.allocate(kStreams * kLarge), nullptr);
    pool.validate();
}

} // namespace
} // namespace tensorhold::test
