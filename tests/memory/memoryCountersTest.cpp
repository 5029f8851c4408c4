#include "tensorhold/memory/memoryCounters.h"

#include "support/expect.h"
#include "tensorhold/core/error.h"

#include <limits>
#include <thread>
#include <vector>

namespace tensorhold::test
{
namespace
{

TEST(MemoryCounters, KeepEachTypesTotalAndLatestChange)
{
    auto& counters = MemoryCounters::getInstance();
    auto const pinned = counters.getPinned();
    counters.allocate<MemoryType::kPINNEDPOOL>(100);
    counters.allocate(MemoryType::kPINNEDPOOL, 20);
    EXPECT_EQ(counters.getPinnedPool(), 120U);
    EXPECT_EQ(counters.getPinnedPoolDiff(), 20);
    EXPECT_EQ(counters.getPinned(), pinned);
    counters.deallocate<MemoryType::kPINNEDPOOL>(120);
    EXPECT_EQ(counters.getPinnedPool(), 0U);
    EXPECT_EQ(counters.getPinnedPoolDiff(), -120);
}

TEST(MemoryCounters, ThrowInsteadOfWrapping)
{
    auto& counters = MemoryCounters::getInstance();
    EXPECT_THROW_WITH(counters.deallocate(MemoryType::kPINNEDPOOL, 5), Error, "5 bytes", "the 0");
    EXPECT_THROW_WITH(counters.allocate(MemoryType::kPINNEDPOOL, std::numeric_limits<std::size_t>::max()), Error,
        "18446744073709551615");
    EXPECT_THROW_WITH(counters.allocate(static_cast<MemoryType>(-1), 1), Error, "-1 is not a memory type");
    EXPECT_EQ(counters.getPinnedPool(), 0U);
}

TEST(MemoryCounters, LoseNoChangeAmongThreads)
{
    auto& counters = MemoryCounters::getInstance();
    auto const count = [&counters]
    {
        for (int step = 0; step < 10000; ++step)
        {
            counters.allocate(MemoryType::kPINNEDPOOL, 3);
            counters.deallocate(MemoryType::kPINNEDPOOL, 2);
        }
    };
    std::thread other{count};
    count();
    other.join();
    EXPECT_EQ(counters.getPinnedPool(), 20000U);
    counters.deallocate(MemoryType::kPINNEDPOOL, 20000);
}

TEST(MemoryCounters, WriteSizesInStepsOf1024)
{
    EXPECT_EQ(MemoryCounters::bytesToString(std::size_t{0}), "0.00 B");
    EXPECT_EQ(MemoryCounters::bytesToString(std::size_t{1023}), "1023.00 B");
    EXPECT_EQ(MemoryCounters::bytesToString(std::size_t{1536}), "1.50 KB");
    EXPECT_EQ(MemoryCounters::bytesToString(std::ptrdiff_t{-1048576}), "-1.00 MB");
    EXPECT_EQ(MemoryCounters::bytesToString(std::size_t{1} << 40, 0), "1 TB");
    EXPECT_EQ(MemoryCounters::bytesToString(std::numeric_limits<std::size_t>::max(), 1), "16.0 EB");
    EXPECT_EQ(MemoryCounters::bytesToString(std::numeric_limits<std::ptrdiff_t>::min()), "-8.00 EB");
    EXPECT_THROW_WITH(MemoryCounters::bytesToString(std::size_t{1}, -1), Error, "precision is -1");
}

TEST(MemoryCounters, SummariseThreeTypes)
{
    constexpr std::size_t kPB = std::size_t{1} << 50;
    auto& counters = MemoryCounters::getInstance();
    std::vector<std::pair<MemoryType, std::size_t>> const changes{
        {MemoryType::kGPU, kPB}, {MemoryType::kCPU, 2 * kPB}, {MemoryType::kPINNED, 3 * kPB}};
    for (auto const& [type, bytes] : changes)
    {
        counters.allocate(type, bytes);
    }
    EXPECT_EQ(counters.toString(), "[MemUsage] GPU 1.00 PB, CPU 2.00 PB, Pinned 3.00 PB");
    for (auto const& [type, bytes] : changes)
    {
        counters.deallocate(type, bytes);
    }
}

} // namespace
} // namespace tensorhold::test
