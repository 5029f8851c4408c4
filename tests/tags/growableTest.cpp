#include "support/blockedStream.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tags/fixtures.h"

#include <unistd.h>

#include <list>
#include <random>

namespace tensorhold::test
{
namespace
{

constexpr auto kByte = DataType::kUINT8;
constexpr Shape kGibibyte{1, {1 << 30}};

TEST(Growable, KeepsItsAddressContentsAndViewsOnTheHost)
{
    auto const before = MemoryCounters::getInstance().getCpu();
    auto const tensor = std::make_shared<GrowableTensor>(
        ITensor::makeShape({2, 256}), ITensor::makeShape({1 << 20, 256}), DataType::kINT32, MemoryType::kCPU);
    auto* const data = bufferCast<std::int32_t>(*tensor);
    std::fill_n(data, 512, 7);
    auto const row = ITensor::slice(tensor, 1, 1);
    tensor->reshape(ITensor::makeShape({20000, 256}));
    data[tensor->getSize() - 1] = 9;
    EXPECT_EQ(tensor->data(), data);
    EXPECT_EQ(ITensor::toString(tensor->getMaxShape()), "(1048576, 256)");
    EXPECT_EQ(std::count(data, data + 512, 7), 512);
    EXPECT_EQ(row->data(), data + 256);
    EXPECT_EQ(MemoryCounters::getInstance().getCpu() - before, 20000 * 1024);

    tensor->resize(300);
    EXPECT_EQ(data[299], 7);
    EXPECT_THROW_WITH(row->data(), Error, "no longer fit");
    tensor->release();
    EXPECT_EQ(tensor->data(), nullptr);
    EXPECT_EQ(MemoryCounters::getInstance().getCpu(), before);
    tensor->resize(1);
    EXPECT_EQ(tensor->data(), data);
}

TEST(Growable, GivesHostPagesBackUnlessTheyAreKept)
{
    DevicePool pool{{.pages = PageKind::kHOST}};
    {
        GrowableTensor tensor{bytesShape(64 * kMiB), kGibibyte, kByte, pool};
        auto kept = tensor.keepPages();
        tensor.resize(1);
        EXPECT_EQ(pool.getStats().reservedBytes, 64 * kMiB);
        kept.reset();
        EXPECT_EQ(pool.getStats().reservedBytes, 2 * kMiB);
    }
    EXPECT_EQ(pool.getStats().reservedBytes, 0);
}

TEST(Growable, CannotBeReachedThroughThePoolsOwnCalls)
{
    DevicePool pool;
    CudaStream const stream;
    GrowableTensor tensor{bytesShape(kMiB), kGibibyte, kByte, pool};
    fill(spanOf(tensor), 1, stream);
    EXPECT_THROW_WITH(pool.free(tensor.data(), stream), Error, "is growable memory");
    for (std::uint32_t const guess : {1U, 2U, (1U << 31) + 1, (1U << 31) + 2})
    {
        EXPECT_THROW_WITH(pool.allocate(kMiB, stream, ArenaId{guess}), Error, "has no arena");
        EXPECT_THROW_WITH(pool.destroyArena(ArenaId{guess}), Error, "has no arena");
    }
    tensor.resize(4 * kMiB);
    stream.synchronize();
    EXPECT_TRUE(holds({tensor.data(), kMiB}, 1));
    pool.validate();
}

TEST(Growable, GrowsUnderQueuedWorkAndACapturedGraph)
{
    DevicePool pool;
    GrowableTensor tensor{bytesShape(3 * kMiB), kGibibyte, kByte, pool};
    auto const first = spanOf(tensor);
    BlockedStream busy;
    CudaStream const stream;
    CapturedGraph graph{stream};
    fill({first.data, kMiB}, 2, stream);
    tensor.resize(10 * kMiB);
    graph.end();
    fill(first, 1, busy);
    tensor.resize(100 * kMiB);
    EXPECT_FALSE(busy.isReleased());
    auto const last = filled({first.at(99 * kMiB), kMiB}, 3, stream);
    busy.release();
    synchronize(busy);
    graph.launch(stream);
    synchronize(stream);
    EXPECT_EQ(tensor.data(), first.data);
    EXPECT_TRUE(holds({first.data, kMiB}, 2) && holds({first.at(kMiB), 2 * kMiB}, 1) && holds(last, 3));
    pool.validate();
}

TEST(Growable, TakesThePoolsIdlePagesAndReturnsThem)
{
    DevicePool pool{{.limit = 32 * kMiB}};
    CudaStream const stream;
    pool.free(pool.allocate(32 * kMiB, stream), stream);
    stream.synchronize();
    auto const created = pool.getStats().pagesCreated;
    {
        GrowableTensor tensor{bytesShape(32 * kMiB), kGibibyte, kByte, pool};
        tensor.resize(8 * kMiB);
        pool.free(filled(take(pool, 24 * kMiB, stream), 1, stream).data, stream);
        EXPECT_EQ(pool.getStats().pagesCreated, created);
        tensor.resize(32 * kMiB);
        EXPECT_TRUE(holds(filled(spanOf(tensor), 2, stream), 2));
    }
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST(Growable, TakesItsPagesBackInAnyOrder)
{
    // Some then land beside their own first mappings, which the next page displaces.
    DevicePool pool{{.limit = 14 * kMiB}};
    CudaStream const stream;
    GrowableTensor tensor{bytesShape(1), kGibibyte, kByte, pool};
    std::minstd_rand random;
    for (std::uint8_t round = 1; round < 40; ++round)
    {
        tensor.resize((2 + random() % 6) * 2 * kMiB);
        ASSERT_TRUE(holds(filled(spanOf(tensor), round, stream), round));
        tensor.resize(1);
        pool.free(filled(take(pool, (1 + random() % 6) * 2 * kMiB, stream), 0, stream).data, stream);
        stream.synchronize();
    }
    EXPECT_GT(pool.getStats().pagesMoved, 40);
}

TEST(Growable, KeepsAShrunkEndFromOthersUntilItsWorkIsDone)
{
    DevicePool pool;
    GrowableTensor tensor{bytesShape(16 * kMiB), kGibibyte, kByte, pool};
    CudaStream const stream;
    BlockedStream busy;
    fill(spanOf(tensor), 1, busy);
    tensor.resize(1);
    auto const others = drain(pool, kLarge, 2, stream);
    tensor.resize(8 * kMiB); // Takes a part of the end back.
    pool.validate();
    busy.release();
    synchronize(busy);
    EXPECT_TRUE(allHold(others, 2) && holds(spanOf(tensor), 1));
}

TEST(Growable, GrowsAgainAfterAStreamTookItsBusyEndAtTheLimit)
{
    DevicePool pool{{.limit = 16 * kMiB}};
    GrowableTensor tensor{bytesShape(16 * kMiB), kGibibyte, kByte, pool};
    CudaStream const stream;
    BlockedStream busy;
    fill(spanOf(tensor), 1, busy);
    tensor.resize(1);
    auto const other = take(pool, 8 * kMiB, stream);
    fill(other, 2, stream);
    busy.releaseAfter();
    tensor.resize(8 * kMiB);
    synchronize(busy);
    EXPECT_TRUE(holds(filled(spanOf(tensor), 3, stream), 3) && holds(other, 2));
    pool.validate();
}

TEST(Growable, KeepsAShrunkEndForAGraph)
{
    DevicePool pool;
    CudaStream const stream;
    GrowableTensor tensor{bytesShape(16 * kMiB), kGibibyte, kByte, pool};
    CapturedGraph graph{stream};
    tensorhold::fill(TensorRef::of(tensor), 5, stream);
    graph.end();
    tensor.resize(1);
    pool.trim();
    EXPECT_EQ(pool.getStats().reservedBytes, 16 * kMiB);
    graph.launch(stream);
    graph.reset();
    pool.trim();
    EXPECT_EQ(pool.getStats().reservedBytes, 2 * kMiB);
    EXPECT_TRUE(holds(spanOf(tensor), 5));
}

TEST(Growable, AShrinkThatWasPutOffEndsWithTheHoldOrTheSleep)
{
    DevicePool pool;
    TagScope const scope{ownTag(), kSleepable};
    GrowableTensor tensor{bytesShape(16 * kMiB), kGibibyte, kByte, pool};
    auto const reserved = [&] { return pool.trim(), pool.getStats().reservedBytes; };
    auto hold = pool.hold(tensor.data());
    tensor.resize(8 * kMiB);
    EXPECT_EQ(reserved(), 16 * kMiB);
    hold.reset();
    EXPECT_EQ(reserved(), 8 * kMiB);
    auto kept = tensor.keepPages();
    tensor.resize(1);
    sleepTag(ownTag(), SleepContents::kDROP);
    kept.reset();
    pool.validate();
    wakeTag(ownTag());
    EXPECT_EQ(reserved(), 2 * kMiB);
    EXPECT_EQ(pool.getStats().liveBytes, 1);
}

TEST(Growable, TakesThePagesThatOthersHaveReturned)
{
    DevicePool pool;
    std::list<GrowableTensor> tensors;
    for (int round = 0; round < 8; ++round)
    {
        tensors.emplace_back(bytesShape(256 * kMiB), kGibibyte, kByte, pool).resize(1);
        require(cuCtxSynchronize());
    }
    // A fence that is slow to pass leaves one more end unused for a round.
    EXPECT_LE(pool.getStats().peakReservedBytes, 2 * (256 + 16) * kMiB);
}

TEST(Growable, CountsItsBytesAndNotItsPagesAgainstATagsLimit)
{
    DevicePool pool;
    TagScope const scope{ownTag(), {.limit = 600 * kMiB}};
    GrowableTensor tensor{bytesShape(4), kGibibyte, kByte, pool};
    for (auto const size : {600 * kMiB, std::size_t{4}, 599 * kMiB + 1, 600 * kMiB})
    {
        tensor.resize(size);
        EXPECT_EQ(statsOf(ownTag()).gpu.liveBytes, size);
        pool.validate();
    }
    EXPECT_EQ(statsOf(ownTag()).gpu.peakBytes, 600 * kMiB);
    EXPECT_THROW_WITH(tensor.resize(600 * kMiB + 1), OutOfMemory, "resize: out of memory for 1 bytes");
}

TEST(Growable, IsRefusedMoreThanTheHostHas)
{
    GrowableTensor tensor{bytesShape(1), bytesShape(1024 * kGiB), kByte, MemoryType::kCPU};
    if (static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) >= 1024 * kGiB)
    {
        GTEST_SKIP() << "this host has room for the largest tensor";
    }
    EXPECT_THROW_WITH(tensor.resize(1024 * kGiB), OutOfMemory, "CPU memory", "available");
    EXPECT_EQ(tensor.getSize(), 1);
}

TEST(Growable, ARefusalChangesNothing)
{
    DevicePool pool{{.limit = 64 * kMiB}};
    TagScope const scope{ownTag()};
    GrowableTensor tensor{ITensor::makeShape({3, 1 << 20}), ITensor::makeShape({1 << 19, 1 << 20}), kByte, pool};
    auto const contents = filled(spanOf(tensor), 1, {});
    static_cast<void>(take(pool, 32 * kMiB));
    EXPECT_THROW_WITH(tensor.reshape(ITensor::makeShape({1 << 20, 1 << 20})), Error, "(1048576, 1048576)",
        "maximum (524288, 1048576)");
    EXPECT_THROW_WITH(tensor.reshape(ITensor::makeShape({-1, 2})), Error, "(-1, 2)");
    EXPECT_THROW_WITH(tensor.resize(48 * kMiB), OutOfMemory, "limit is 67108864");
    pool.setLimit(PoolOptions::kNoLimit);
    EXPECT_THROW_WITH(tensor.resize(512 * kGiB), OutOfMemory, "device 0 has room for");
    TagScope const limited{ownTag(), {.limit = 40 * kMiB}};
    EXPECT_THROW_WITH(tensor.resize(8 * kMiB + 1), OutOfMemory, ownTag(), "limit is 41943040");
    EXPECT_EQ(ITensor::toString(tensor.getShape()), "(3, 1048576)");
    EXPECT_TRUE(holds(contents, 1));
    EXPECT_EQ(statsOf(ownTag()).gpu.liveBytes, 35 * kMiB);
    pool.validate();

    EXPECT_THROW_WITH((GrowableTensor{kGibibyte, bytesShape(5), kByte, pool}), Error, "maximum (5)");
    EXPECT_THROW_WITH((GrowableTensor{kGibibyte, kGibibyte, kByte, MemoryType::kPINNED}), Error, "not PINNED");
    EXPECT_THROW_WITH((GrowableMemory{2048 * kGiB, pool}), Error, "above the largest block");
}

TEST(Growable, AFullCardLeavesItWhole)
{
    SKIP_UNLESS_STAND_IN("it needs a small GPU");
    AlteredDevice const small{{.freeBytes = 32 * kMiB}};
    DevicePool pool{{.device = small.device()}};
    GrowableTensor tensor{bytesShape(kMiB), kGibibyte, kByte, pool};
    EXPECT_THROW_WITH(tensor.resize(40 * kMiB), OutOfMemory, "has room for 33554432 bytes");
    EXPECT_EQ(pool.getStats().reservedBytes, 2 * kMiB);
    tensor.resize(32 * kMiB);
}

TEST(Growable, ManyShortLivedOnesKeepFewAddresses)
{
    SKIP_UNLESS_STAND_IN("it counts reservations");
    DevicePool pool;
    auto const before = liveObjects().reservations;
    for (int round = 0; round < 100; ++round)
    {
        GrowableTensor const tensor{bytesShape(20 * kMiB), bytesShape(64 * kGiB), kByte, pool};
        synchronize({});
    }
    EXPECT_LE(liveObjects().reservations - before, 16);
    EXPECT_TRUE(trimsToNothing(pool));
    EXPECT_EQ(liveObjects().reservations, before);
}

} // namespace
} // namespace tensorhold::test
