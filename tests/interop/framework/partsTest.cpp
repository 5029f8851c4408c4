// The classes behind GpuAllocator, each alone. Only PieceSupply touches memory, so the others get made-up addresses.

#include "interop/framework/liveAllocations.h"
#include "interop/framework/notedStreams.h"
#include "interop/framework/pieceSupply.h"
#include "interop/framework/privatePools.h"
#include "support/expect.h"
#include "tensorhold/core/byteSize.h"

#include <gtest/gtest.h>

namespace tensorhold::detail::framework
{
namespace
{

constexpr PoolId kFirstPool{0, 1};
constexpr PoolId kSecondPool{0, 2};
constexpr Address kBase = Address{1} << 32;
constexpr Range kPiece{kBase, kBase + 4 * kMiB};

Allocation requestOn(int device)
{
    return {nullptr, 512, 500, {nullptr, device}};
}

bool acceptAll(cudaStream_t /*stream*/)
{
    return true;
}

struct CountingSource : SegmentSource
{
    void* allocate(std::size_t bytes, Stream /*stream*/) override
    {
        liveBytes += hasRoom ? bytes : 0;
        return hasRoom ? toPointer(kBase) : nullptr;
    }

    void free(void* /*segment*/, std::size_t bytes, Stream /*stream*/) override
    {
        liveBytes -= bytes;
    }

    bool hasRoom = true;
    std::size_t liveBytes{};
};

TEST(LiveAllocations, HasEachDevicesPoolCountItsAllocations)
{
    DevicePool first{{.pages = PageKind::kHOST}};
    DevicePool second{{.pages = PageKind::kHOST}};
    LiveAllocations table;
    table.add(requestOn(0), {kBase + 512, kBase + 1024}, first, nullptr);
    table.add(requestOn(1), {kBase, kBase + 512}, second, nullptr);
    EXPECT_EQ(table.list([](auto const&) { return true; }).front().stream.device, 1);
    EXPECT_FALSE(table.extract(toPointer(kBase + 1)));
    EXPECT_EQ(table.extract(toPointer(kBase)).value().allocation.size, 512U);
    EXPECT_EQ(table.find(toPointer(kBase)), nullptr);
    EXPECT_EQ(pool::getFrameworkCounts(first).requestedBytes[0].added, 500);
    auto const bytes = pool::getFrameworkCounts(second).bytes[0];
    EXPECT_EQ(std::tuple(bytes.added, bytes.removed, bytes.peak), std::tuple(512, 512, 512));
    table.validate();

    table.add(requestOn(0), {kBase, kBase + 1024}, first, nullptr);
    EXPECT_THROW_WITH(table.validate(), Error, "overlap");
}

TEST(NotedStreams, NumbersEachStreamOnceUntilItIsFull)
{
    NotedStreams streams;
    auto const handleOf = [](Address index) { return static_cast<cudaStream_t>(toPointer(index * 64)); };
    Address count = 0;
    while (streams.findOrAdd({handleOf(count), 0}, {}) != nullptr)
    {
        ++count;
    }
    ASSERT_GT(count, 129U);
    for (Address index = 0; index < count; ++index)
    {
        auto const* const entry = streams.find(handleOf(index));
        ASSERT_EQ(streams.findOrAdd({handleOf(index), 0}, {}), entry);
        auto const allocation = streams.describe(kBase, {512, pool::FrameworkNote::of(entry->number, 12)});
        EXPECT_EQ(
            std::pair(allocation.stream.handle, allocation.requested), std::pair(handleOf(index), std::size_t{500}));
    }
    EXPECT_EQ(streams.find(handleOf(count)), nullptr);
    EXPECT_EQ(streams.describe(kBase, {512, {}}).address, nullptr);
}

TEST(PrivatePool, MergesPiecesThatTouchAndKeepsHeldMemoryPending)
{
    PrivatePool pool{kFirstPool, nullptr};
    pool.addPiece(kPiece, {}, pool::kLARGE, false);
    EXPECT_TRUE(pool.take(8 * kMiB, nullptr).empty());
    pool.addPiece({kPiece.end, kPiece.end + 4 * kMiB}, {}, pool::kLARGE, false);
    auto const taken = pool.take(8 * kMiB, nullptr);
    ASSERT_EQ(taken.begin, kBase);

    auto hold = logHold(toPointer(kBase));
    pool.give(taken);
    pool.collect();
    pool.validate();
    EXPECT_EQ(pool.listPending().size(), 1U);
    EXPECT_TRUE(pool.removeFreePieces().empty());
    hold.reset();
    pool.collect();
    EXPECT_EQ(pool.removeFreePieces().size(), 2U);
    pool.validate();
}

TEST(PrivatePools, TheLatestRouteWinsAndEndsWithItsPool)
{
    DevicePool devicePool;
    PrivatePools pools{devicePool};
    auto& first = pools.retain(kFirstPool);
    pools.beginRoute({&first, acceptAll});
    pools.beginRoute({&pools.retain(kSecondPool), acceptAll});
    EXPECT_EQ(pools.findRouted(nullptr)->getId(), kSecondPool);
    auto const arena = pools.arenaFor(kSecondPool, nullptr);
    pools.release(kSecondPool);
    pools.validate();
    EXPECT_EQ(pools.findRouted(nullptr), &first);
    EXPECT_EQ(pools.arenaFor(kFirstPool, nullptr), arena);
    pools.endRoute(kFirstPool);
    EXPECT_EQ(pools.findRouted(nullptr), nullptr);
}

TEST(PrivatePools, APoolShrinksOnlyWhenNobodyUsesOrGrowsIt)
{
    DevicePool devicePool;
    PrivatePools pools{devicePool};
    pools.retain(kFirstPool).addPiece(kPiece, {}, pool::kLARGE, false);
    auto const shrink = [&pools]
    {
        std::size_t pieces = 0;
        pools.shrinkUnused([&pieces](PrivatePool& pool) { pieces += pool.removeFreePieces().size(); });
        pools.validate();
        return pieces;
    };
    EXPECT_EQ(shrink(), 0U);
    auto growing = pools.keepWhileGrowing(kFirstPool);
    pools.release(kFirstPool);
    EXPECT_THROW_WITH(pools.release(kFirstPool), Error, "no user left");
    EXPECT_EQ(shrink(), 0U);
    growing.reset();
    EXPECT_EQ(shrink(), 1U);
    EXPECT_THROW_WITH(pools.release(kFirstPool), Error, "no private pool");
}

TEST(PieceSupply, TakesOnlyWhatTheTipLacks)
{
    DevicePool devicePool;
    PieceSupply supply{devicePool};
    auto const arena = devicePool.createArena();
    auto const first = supply.take(4 * kMiB, arena, {});
    auto const second = supply.take(6 * kMiB, arena, {first.end, first.size()});
    EXPECT_EQ(second.begin, first.end);
    EXPECT_EQ(second.size(), 2 * kMiB);
    supply.giveBack(first);
    supply.giveBack(second);
    devicePool.trim();
    EXPECT_EQ(devicePool.getStats().reservedBytes, 0U);
}

TEST(PieceSupply, SourcesAndThePoolShareOneLimit)
{
    DevicePool devicePool{{.limit = 128 * kMiB}};
    PieceSupply supply{devicePool};
    CountingSource source;
    supply.setLimit(64 * kMiB);
    auto const segment = supply.take(source, 40 * kMiB, {}, true);
    EXPECT_THROW_WITH(static_cast<void>(supply.take(source, 40 * kMiB, {}, true)), OutOfMemory, "pass the limit");
    source.hasRoom = false;
    EXPECT_THROW_WITH(static_cast<void>(supply.take(source, kMiB, {}, true)), OutOfMemory, "has no room");
    EXPECT_EQ(devicePool.getLimit(), 24 * kMiB);
    supply.validate();

    supply.giveBack(source, segment, {});
    EXPECT_EQ(source.liveBytes, 0U);
    EXPECT_EQ(devicePool.getLimit(), 64 * kMiB);
    supply.setLimit(std::nullopt);
    EXPECT_EQ(devicePool.getLimit(), 128 * kMiB);
}

} // namespace
} // namespace tensorhold::detail::framework
