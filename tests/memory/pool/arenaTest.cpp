#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/graph.h"
#include "support/standIn.h"

namespace tensorhold::test
{
namespace
{

TEST(Arena, SharesNoPageWithAnother)
{
    for (auto const pages : {PageKind::kGPU, PageKind::kHOST})
    {
        DevicePool pool{{.pages = pages}};
        auto const arena = pool.createArena();
        EXPECT_NE(arena, ArenaId::kDEFAULT);
        auto* const ordinary = pool.allocate(kSmall);
        auto const reserved = pool.getStats().reservedBytes;
        auto* const inArena = pool.allocate(kSmall, {}, arena);
        EXPECT_GT(pool.getStats().reservedBytes, reserved);

        pool.free(inArena);
        EXPECT_EQ(pool.allocate(kSmall, {}, arena), inArena);
        pool.free(inArena);
        pool.destroyArena(arena);
        EXPECT_EQ(pool.getStats().reservedBytes, reserved);
        pool.free(ordinary);
        EXPECT_TRUE(trimsToNothing(pool));
    }
}

TEST(Arena, TakesIdlePagesOfAnotherToItsOwnAddresses)
{
    DevicePool pool{{.limit = kLarge}};
    auto const arena = pool.createArena();
    auto const first = filled(take(pool, kLarge), 1, {});
    pool.free(first.data);
    auto const second = take(pool, kLarge, {}, arena);
    EXPECT_FALSE(second.overlaps(first));
    EXPECT_TRUE(holds(second, 1));
    EXPECT_THROW(static_cast<void>(pool.allocate(kSmall)), OutOfMemory);
    pool.validate();
}

TEST(Arena, TakesBusyPagesOfAnotherOnlyInStreamOrder)
{
    for (auto const kind : {StreamKind::kOWN, StreamKind::kRAW})
    {
        DevicePool pool{{.limit = kLarge}};
        auto const arena = pool.createArena();
        AnyStream const other{kind};
        BlockedStream busy;
        auto const first = take(pool, kLarge, busy);
        fill(first, 1, busy);
        pool.free(first.data, busy);
        auto const second = take(pool, kLarge, other, arena);
        fill(second, 2, other);
        EXPECT_EQ(cuStreamQuery(StreamRef{other}.get()), CUDA_ERROR_NOT_READY);
        busy.release();
        synchronize(other);
        EXPECT_TRUE(holds(second, 2));
        pool.validate();
    }
}

TEST(Arena, CannotBeDestroyedWhileABlockIsLiveOrHeld)
{
    DevicePool pool;
    auto const arena = pool.createArena();
    auto const block = filled(take(pool, kLarge, {}, arena), 1, {});
    EXPECT_THROW_WITH(pool.destroyArena(arena), Error, "arena 1", "live or held");
    auto hold = pool.hold(block.data);
    pool.free(block.data);
    EXPECT_THROW_WITH(pool.destroyArena(arena), Error, "arena 1", "live or held");
    EXPECT_TRUE(holds(block, 1));
    hold.reset();
    pool.destroyArena(arena);
    EXPECT_EQ(pool.getStats().reservedBytes, 0U);
    pool.validate();
}

TEST(Arena, CannotBeDestroyedWhileAGraphUsesIt)
{
    DevicePool pool;
    CudaStream const stream;
    auto const arena = pool.createArena();
    CapturedGraph graph{stream};
    pool.free(pool.allocate(kLarge, stream, arena), stream);
    graph.end();
    EXPECT_THROW_WITH(pool.destroyArena(arena), Error, "arena 1");
    graph.reset();
    pool.destroyArena(arena);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST(Arena, DestructionWaitsForItsPendingFrees)
{
    DevicePool pool;
    auto const arena = pool.createArena();
    BlockedStream busy;
    auto const block = take(pool, kLarge, busy, arena);
    fill(block, 1, busy);
    pool.free(block.data, busy);
    busy.releaseAfter();
    pool.destroyArena(arena);
    EXPECT_TRUE(busy.isReleased());
    EXPECT_EQ(pool.getStats().reservedBytes, 0U);
}

TEST(Arena, DestructionWaitsForWorkOnPagesThatHaveLeftIt)
{
    DevicePool pool{{.limit = kLarge}};
    auto const arena = pool.createArena();
    BlockedStream busy;
    auto const block = take(pool, kLarge, busy, arena);
    fill(block, 1, busy);
    pool.free(block.data, busy);
    auto const moved = take(pool, kLarge, busy);
    busy.releaseAfter();
    pool.destroyArena(arena);
    EXPECT_TRUE(busy.isReleased());
    EXPECT_TRUE(holds(moved, 1));
    pool.free(moved.data, busy);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST(Arena, DestructionGivesBackItsAddresses)
{
    SKIP_UNLESS_STAND_IN("it counts reservations");
    DevicePool pool;
    auto const before = liveObjects();
    auto const arena = pool.createArena();
    freeAll(pool, {take(pool, kSmall, {}, arena), take(pool, kLarge, {}, arena)});
    pool.destroyArena(arena);
    EXPECT_EQ(liveObjects().reservations, before.reservations);
    EXPECT_EQ(liveObjects().pages, before.pages);
}

TEST(Arena, ThatDoesNotExistIsNamed)
{
    DevicePool pool;
    auto const arena = pool.createArena();
    pool.free(pool.allocate(kSmall, {}, arena));
    pool.destroyArena(arena);
    EXPECT_NE(pool.createArena(), arena);
    EXPECT_THROW_WITH(pool.allocate(kSmall, {}, arena), Error, "allocate", "no arena 1");
    EXPECT_THROW_WITH(pool.allocate(kSmall, {}, ArenaId{77}), Error, "no arena 77");
    EXPECT_THROW_WITH(pool.destroyArena(arena), Error, "destroyArena", "no arena 1");
    EXPECT_THROW_WITH(pool.destroyArena(ArenaId::kDEFAULT), Error, "default arena");
}

} // namespace
} // namespace tensorhold::test
