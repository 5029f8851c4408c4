#include "memory/pool/fixtures.h"
#include "support/expect.h"
#include "support/standIn.h"

#include <fmt/format.h>

namespace tensorhold::test
{
namespace
{

class PoolBasics : public testing::TestWithParam<PageKind>
{
protected:
    static void write(Span block, std::uint8_t byte)
    {
        if (GetParam() == PageKind::kHOST)
        {
            std::memset(block.data, byte, block.bytes);
            return;
        }
        filled(block, byte, {});
    }

    [[nodiscard]] static bool reads(Span block, std::uint8_t byte)
    {
        if (GetParam() == PageKind::kGPU)
        {
            return holds(block, byte);
        }
        return *static_cast<std::uint8_t*>(block.data) == byte
            && std::memcmp(block.data, block.at(1), block.bytes - 1) == 0;
    }

    DevicePool pool{{.pages = GetParam(), .limit = PoolOptions::kNoLimit}};
};

INSTANTIATE_TEST_SUITE_P(, PoolBasics, testing::Values(PageKind::kGPU, PageKind::kHOST),
    [](auto const& test) { return test.param == PageKind::kGPU ? "Gpu" : "Host"; });

std::string hex(void const* address)
{
    return fmt::format("{:#x}", devicePointer(address));
}

TEST_P(PoolBasics, ReservesNothingUntilFirstUse)
{
    EXPECT_EQ(pool.getDevice(), GetParam() == PageKind::kGPU ? 0 : -1);
    EXPECT_EQ(pool.getStats().reservedBytes, 0U);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolBasics, GivesNullForZeroBytesAndTakesItBack)
{
    EXPECT_EQ(pool.allocate(0), nullptr);
    pool.free(nullptr);
    auto const stats = pool.getStats();
    EXPECT_EQ(stats.allocations + stats.frees + stats.reservedBytes, 0U);
}

TEST_P(PoolBasics, BlocksAreAlignedAndApart)
{
    std::vector<Span> blocks;
    for (auto const bytes :
        std::initializer_list<std::size_t>{1, 255, 256, 257, 1000, kMiB - 1, kMiB, kMiB + 1, kMiB + 1, 3 * kMiB + 7})
    {
        blocks.push_back(take(pool, bytes));
        EXPECT_EQ(devicePointer(blocks.back().data) % DevicePool::kAlignment, 0U) << bytes;
        write(blocks.back(), static_cast<std::uint8_t>(blocks.size()));
    }
    for (std::size_t index = 0; index < blocks.size(); ++index)
    {
        EXPECT_TRUE(reads(blocks[index], static_cast<std::uint8_t>(index + 1))) << blocks[index].bytes;
    }
    freeAll(pool, blocks);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolBasics, StatisticsCountBlocksAndPages)
{
    auto const small = take(pool, 1000);
    auto const large = take(pool, kLarge + 1);
    auto const full = pool.getStats();
    EXPECT_EQ(full.liveBytes, 1000 + kLarge + 1);
    EXPECT_EQ(full.usedBytes, 1024 + kLarge + 256);
    EXPECT_GE(full.reservedBytes, full.usedBytes);
    EXPECT_EQ(full.allocations, 2U);
    EXPECT_EQ(full.misses, 2U);
    EXPECT_GT(full.pagesCreated, 0U);

    freeAll(pool, {small, large});
    pool.trim();
    auto const empty = pool.getStats();
    EXPECT_EQ(empty.liveBytes + empty.usedBytes + empty.reservedBytes, 0U);
    EXPECT_EQ(empty.frees, 2U);
    EXPECT_EQ(empty.pagesReleased, full.pagesCreated);
    EXPECT_EQ(empty.peakLiveBytes, full.liveBytes);
    EXPECT_EQ(empty.peakReservedBytes, full.reservedBytes);
}

TEST_P(PoolBasics, ResetPeaksRestartsFromThePresent)
{
    static_cast<void>(pool.allocate(1000));
    pool.free(pool.allocate(4 * kLarge));
    pool.trim();
    pool.resetPeaks();
    auto const stats = pool.getStats();
    EXPECT_EQ(stats.peakLiveBytes, 1000U);
    EXPECT_EQ(stats.peakReservedBytes, stats.reservedBytes);
    EXPECT_LT(stats.peakReservedBytes, 4 * kLarge);
}

TEST_P(PoolBasics, AStreamReusesWhatItFreedWithoutAMiss)
{
    for (auto const bytes : {kSmall, kLarge})
    {
        auto* const block = pool.allocate(bytes);
        auto const misses = pool.getStats().misses;
        pool.free(block);
        EXPECT_EQ(pool.allocate(bytes), block);
        EXPECT_EQ(pool.getStats().misses, misses);
    }
}

TEST_P(PoolBasics, FreedNeighboursMerge)
{
    for (auto const bytes : {kSmall, kLarge})
    {
        pool.free(pool.allocate(4 * bytes));
        auto const before = pool.getStats();
        freeAll(pool, {take(pool, bytes), take(pool, bytes), take(pool, 2 * bytes)});
        static_cast<void>(pool.allocate(4 * bytes));
        EXPECT_EQ(pool.getStats().pagesCreated, before.pagesCreated);
        EXPECT_EQ(pool.getStats().pagesMoved, before.pagesMoved);
    }
}

TEST_P(PoolBasics, IdlePagesMoveAndLiveDataStays)
{
    pool.setLimit(Checkerboard::kLimit);
    Checkerboard const board{pool, {}};
    for (auto const block : board.kept)
    {
        write(block, 1);
    }
    for (auto const hole : board.holes)
    {
        write(hole, 2);
    }
    board.freeHoles(pool, {});
    auto const created = pool.getStats().pagesCreated;

    auto const joined = take(pool, Checkerboard::kJoined);
    pool.validate();
    EXPECT_GT(pool.getStats().pagesMoved, 0U);
    EXPECT_EQ(pool.getStats().pagesCreated, created);
    // A host page leaves its bytes behind when it moves.
    EXPECT_TRUE(reads(joined, GetParam() == PageKind::kGPU ? 2 : 0)) << "these are not the holes' pages";
    write(joined, 3);
    for (auto const block : board.kept)
    {
        EXPECT_TRUE(reads(block, 1));
    }
}

TEST_P(PoolBasics, PagesPassBetweenSmallAndLargeBlocks)
{
    pool.setLimit(2 * kLarge);
    for (int round = 0; round < 3; ++round)
    {
        pool.free(pool.allocate(2 * kLarge));
        std::vector<Span> small;
        while (small.size() < 2 * kLarge / kSmall)
        {
            small.push_back(take(pool, kSmall));
        }
        freeAll(pool, small);
    }
    EXPECT_EQ(pool.getStats().peakReservedBytes, 2 * kLarge);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolBasics, TrimKeepsLiveBlocksAndWhatItIsAskedToKeep)
{
    auto const live = take(pool, kSmall);
    write(live, 1);
    pool.free(pool.allocate(64 * kMiB));
    auto const reserved = pool.getStats().reservedBytes;

    pool.trim(reserved);
    EXPECT_EQ(pool.getStats().reservedBytes, reserved);
    pool.trim(48 * kMiB);
    auto const kept = pool.getStats().reservedBytes;
    EXPECT_LE(kept, 48 * kMiB);
    pool.trim();
    EXPECT_LT(pool.getStats().reservedBytes, kept);
    EXPECT_TRUE(reads(live, 1));

    write(take(pool, kLarge), 2);
    pool.validate();
}

TEST_P(PoolBasics, RefusesADoubleFree)
{
    for (auto const bytes : {kSmall, kLarge})
    {
        auto* const block = pool.allocate(bytes);
        pool.free(block);
        EXPECT_THROW_WITH(pool.free(block), Error, "DevicePool::free", hex(block), "freed already");
    }
    EXPECT_EQ(pool.getStats().frees, 2U);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolBasics, RefusesToFreeTheInsideOfABlock)
{
    for (auto const bytes : {kSmall, kLarge})
    {
        auto const block = take(pool, bytes);
        for (auto const offset : {std::size_t{1}, DevicePool::kAlignment, bytes - 1})
        {
            EXPECT_THROW_WITH(pool.free(block.at(offset)), Error, hex(block.at(offset)), hex(block.data),
                fmt::format("{} bytes into the block of {} bytes", offset, bytes));
        }
        pool.free(block.data);
    }
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolBasics, RefusesAddressesThatAreNotItsOwn)
{
    DevicePool other{{.pages = GetParam()}};
    int local = 0;
    pool.free(pool.allocate(kSmall));
    for (void* const address : {other.allocate(kSmall), static_cast<void*>(&local)})
    {
        EXPECT_THROW_WITH(pool.free(address), Error, hex(address), "not an address of this pool");
        EXPECT_THROW_WITH(pool.recordStream(address, {}), Error, "recordStream", hex(address));
        EXPECT_THROW_WITH(pool.hold(address), Error, "hold", hex(address));
        EXPECT_FALSE(pool.recordUse(address, {}));
    }
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolBasics, RefusesToRecordOrHoldAFreedBlock)
{
    auto* const block = pool.allocate(kLarge);
    pool.free(block);
    EXPECT_THROW_WITH(pool.recordStream(block, {}), Error, "no live block", hex(block));
    EXPECT_THROW_WITH(pool.hold(block), Error, "no live block", hex(block));
    EXPECT_FALSE(pool.recordUse(block, {}));
    EXPECT_FALSE(pool.recordUse(nullptr, {}));
}

TEST(PoolHit, MakesNoDriverCallButTheCaptureQuery)
{
    SKIP_UNLESS_STAND_IN("it counts driver calls");
    for (auto const kind : {StreamKind::kOWN, StreamKind::kVOUCHED, StreamKind::kLEGACY})
    {
        DevicePool pool;
        AnyStream const stream{kind};
        auto const cycle = [&] { freeAll(pool, {take(pool, kSmall, stream), take(pool, kLarge, stream)}, stream); };
        cycle();
        auto const calls = callCount();
        auto const queries = callCount("cuStreamIsCapturing");
        cycle();
        EXPECT_EQ(callCount() - calls, callCount("cuStreamIsCapturing") - queries) << nameOf(kind);
        EXPECT_LE(callCount() - calls, 4U) << nameOf(kind);
    }
}

TEST(HostPool, MakesNoDriverCallWhateverTheStream)
{
    SKIP_UNLESS_STAND_IN("it counts driver calls");
    CudaStream const stream;
    auto const calls = callCount();
    {
        DevicePool pool{{.pages = PageKind::kHOST}};
        auto* const block = pool.allocate(kLarge, stream);
        pool.recordStream(block, stream.get());
        pool.free(block, CU_STREAM_PER_THREAD);
        EXPECT_TRUE(trimsToNothing(pool));
    }
    EXPECT_EQ(callCount(), calls);
}

} // namespace
} // namespace tensorhold::test
