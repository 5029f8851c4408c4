#include "support/blockedStream.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tags/fixtures.h"

#include <thread>

namespace tensorhold::test
{
namespace
{

TEST(Tags, CountBlocksUntilTheyAreFreedOnAnyThread)
{
    DevicePool pool;
    CudaStream const stream;
    for (int round = 0; round < 2; ++round) // The second is served by hits.
    {
        auto const small = takeUnder(ownTag(), {}, pool, 1000, stream);
        auto const large = takeUnder(ownTag(), {}, pool, kLarge, stream);
        auto const untagged = take(pool, 1000, stream);
        EXPECT_EQ(statsOf(ownTag()).gpu.liveBytes, kLarge + 1000);
        EXPECT_EQ(statsOf(ownTag()).gpu.reservedBytes, kLarge + 1024);
        EXPECT_EQ(statsOf(ownTag(), 1).gpu.liveBytes, 0);
        pool.validate();
        std::thread{[&] { freeAll(pool, {small, large, untagged}, stream); }}.join();
        EXPECT_EQ(statsOf(ownTag()).gpu.liveBytes, 0);
        EXPECT_EQ(statsOf(ownTag()).gpu.peakBytes, kLarge + 1000);
    }
    pool.resetPeaks();
    EXPECT_EQ(statsOf(ownTag()).gpu.peakBytes, 0);
}

TEST(Tags, TheInnermostScopeOfTheThreadCounts)
{
    DevicePool pool;
    TagScope const outer{ownTag("outer")};
    static_cast<void>(takeUnder(ownTag("inner"), {}, pool, 1));
    static_cast<void>(take(pool, 20));
    std::thread{[&] { static_cast<void>(take(pool, 300)); }}.join();
    EXPECT_EQ(statsOf(ownTag("inner")).gpu.liveBytes, 1);
    EXPECT_EQ(statsOf(ownTag("outer")).gpu.liveBytes, 20);
}

TEST(Tags, CountEachKindOfMemoryOnceAndNotTheLibrarysOwn)
{
    BufferManager const manager;
    {
        TagScope const scope{ownTag()};
        auto const pageable = BufferManager::cpu(8 * kMiB);
        auto const pinned = BufferManager::pinned(100);
        auto const pooled = BufferManager::pinnedPool(2000);
        auto const managed = BufferManager::managed(30000);
        auto const gpu = manager.gpu(8 * kMiB);
        auto const direct = BufferManager::gpuSync(5);
        manager.copy(*pageable, *gpu); // Pins staging.
        auto const stats = statsOf(ownTag());
        EXPECT_EQ(stats.cpu.liveBytes, 8 * kMiB);
        EXPECT_EQ(stats.pinned.liveBytes, 2100);
        EXPECT_EQ(stats.pinned.reservedBytes, 4096 + 2048);
        EXPECT_EQ(stats.managed.liveBytes, 30000);
        EXPECT_EQ(stats.gpu.liveBytes, 8 * kMiB + 5);
    }
    auto const stats = statsOf(ownTag());
    EXPECT_EQ(stats.cpu.liveBytes + stats.pinned.liveBytes + stats.managed.liveBytes + stats.gpu.liveBytes, 0);
    EXPECT_EQ(stats.pinned.peakBytes, 2100);
    trimPinned();
}

TEST(Tags, ALimitRefusesHitsAndMissesAndCanBeLifted)
{
    DevicePool pool;
    pool.free(pool.allocate(kSmall));
    TagScope const scope{ownTag(), {.limit = 1000}};
    auto const first = take(pool, 600);
    EXPECT_THROW_WITH(pool.allocate(401), OutOfMemory, "401 bytes", ownTag(), "600 B live", "limit is 1000 bytes");
    static_cast<void>(take(pool, 400));
    pool.free(first.data);
    static_cast<void>(take(pool, 600));

    auto const host = BufferManager::cpu(1000);
    EXPECT_THROW_WITH(BufferManager::cpu(1), OutOfMemory, "CPU", ownTag(), "limit is 1000 bytes");
    EXPECT_THROW_WITH(BufferManager::pinnedPool(1001), OutOfMemory, "PINNED", ownTag());
    static_cast<void>(takeUnder(ownTag(), {.limit = TagOptions::kNoLimit}, pool, kLarge));
    EXPECT_EQ(statsOf(ownTag()).gpu.liveBytes, kLarge + 1000);
}

TEST(Tags, OneLimitAndOnePeakCoverThePoolAndOtherMemoryOfItsKind)
{
    TagScope const scope{ownTag(), {.limit = 10 * kMiB}};
    auto const shape = bytesShape(8 * kMiB);
    for (auto const memory : {MemoryType::kGPU, MemoryType::kCPU})
    {
        auto const pooled = [&]() -> ITensor::UniquePtr
        { return std::make_unique<GrowableTensor>(shape, shape, DataType::kUINT8, memory); };
        auto const direct = [&]
        {
            return memory == MemoryType::kGPU ? BufferManager::gpuSync(shape, DataType::kUINT8)
                                              : BufferManager::cpu(shape, DataType::kUINT8);
        };
        auto tensor = pooled();
        EXPECT_THROW_WITH(direct(), OutOfMemory, "8.00 MiB live");
        tensor.reset();
        tensor = direct();
        EXPECT_THROW_WITH(pooled(), OutOfMemory, "8.00 MiB live");
    }
    EXPECT_EQ(statsOf(ownTag()).gpu.peakBytes, 8 * kMiB);
    EXPECT_EQ(statsOf(ownTag()).cpu.peakBytes, 8 * kMiB);
}

TEST(Tags, RefuseBadNames)
{
    EXPECT_THROW_WITH(TagScope const scope{""}, Error, "1 to 128 bytes, not 0");
    EXPECT_THROW_WITH(TagScope const scope{std::string(129, 'x')}, Error, "not 129");
    EXPECT_THROW_WITH(TagScope const scope{"a\x1b[2J"}, Error, "\"a\\x1b[2J\"", "control character");
    for (auto const* const name : {"a\u0080", "\u009b2J", "a\u009f"})
    {
        EXPECT_THROW_WITH(TagScope const scope{name}, Error, "control character");
    }
    // Their bytes after the first are those of control characters, or just beyond.
    EXPECT_NO_THROW(TagScope const scope{"\u00c0\u20ac\u00a0"});
}

TEST(TagsDeathTest, TheLastTagWorksAndOneMoreIsRefused)
{
    auto const run = []
    {
        DevicePool pool;
        for (int tag = 1; tag <= 1023; ++tag)
        {
            TagScope const scope{std::to_string(tag)};
        }
        freeAll(pool, {takeUnder("1023", {}, pool, kMiB), takeUnder("1023", {}, pool, kMiB + 1)});
        pool.validate();
        std::cerr << "peak " << statsOf("1023").gpu.peakBytes << '\n';
        detail::logFailure([] { TagScope const scope{"one more"}; });
    };
    EXPECT_EXIT((run(), std::exit(0)), testing::ExitedWithCode(0), "peak 2097153\n.*at most 1023 tags");
}

TEST(OutOfMemoryMessage, SaysWhereTheMemoryIs)
{
    DevicePool pool{{.limit = 64 * kMiB}};
    CudaStream const stream;
    BlockedStream busy;
    static_cast<void>(takeUnder("weights", {}, pool, 16 * kMiB, stream));
    static_cast<void>(takeUnder("weights", {}, pool, 4 * kMiB, stream));
    static_cast<void>(take(pool, 6 * kMiB, stream));
    std::vector const blocks{take(pool, 8 * kMiB, stream), take(pool, 2 * kMiB, stream), take(pool, 10 * kMiB, stream)};
    auto const hold = pool.hold(blocks[1].data);
    pool.recordStream(blocks[2].data, busy);
    CapturedGraph graph{stream};
    pool.recordStream(blocks[0].data, stream);
    graph.end();
    freeAll(pool, blocks, stream);
    EXPECT_THROW_WITH(pool.allocate(48 * kMiB, stream), OutOfMemory, "50331648 bytes (48.00 MiB)",
        "limit is 67108864 bytes", "Live, by tag: 20.00 MiB \"weights\", 6.00 MiB untagged\n",
        "Largest blocks: 16.00 MiB \"weights\", 6.00 MiB untagged, 4.00 MiB \"weights\"\n",
        "8.00 MiB for graphs, 10.00 MiB for other streams, 2.00 MiB for holds", "in use outside the pool");
}

TEST(OutOfMemoryMessage, SumsTheTagsThatItDoesNotName)
{
    DevicePool pool{{.limit = 2 * kMiB}};
    for (std::size_t index = 1; index <= 10; ++index)
    {
        static_cast<void>(takeUnder(ownTag(std::to_string(index)), {}, pool, index * 100));
    }
    EXPECT_THROW_WITH(pool.allocate(kLarge), OutOfMemory, "3\", and 300 B in 2 more\n");
}

TEST(OutOfMemoryMessage, CountsWhatOthersHaveOnTheDevice)
{
    SKIP_UNLESS_STAND_IN("it needs a small GPU");
    AlteredDevice const small{{.freeBytes = 64 * kMiB}};
    DevicePool pool{{.device = small.device()}};
    DevicePool other{{.device = small.device()}};
    static_cast<void>(take(other, 40 * kMiB));
    common::setDevice(small.device());
    std::size_t total{};
    require(cuDeviceTotalMem(&total, small.device()));
    EXPECT_THROW_WITH(pool.allocate(32 * kMiB), OutOfMemory, "it has no limit",
        formatByteSize(freeOnDevice()) + " is free and " + formatByteSize(total - freeOnDevice())
            + " is in use outside");
}

} // namespace
} // namespace tensorhold::test
