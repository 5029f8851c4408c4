// A bare stream handle after a long run, when its frees no longer record events.

#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "support/graph.h"
#include "support/standIn.h"

#include <optional>

namespace tensorhold::test
{
namespace
{

class BareHandle : public testing::Test
{
protected:
    //! Ends with a free that no event follows.
    void warmUp(StreamRef on, std::size_t bytes = kLarge)
    {
        for (int step = 0; step < 200; ++step)
        {
            pool.free(pool.allocate(bytes, on), on);
        }
    }

    //! A block that the stream has freed, and will fill with 1 once it runs.
    Span freeWithWorkQueued()
    {
        auto const block = take(pool, kLarge, bare());
        fill(block, 1, bare());
        pool.free(block.data, bare());
        return block;
    }

    [[nodiscard]] StreamRef bare() const
    {
        return stream.value().get();
    }

    DevicePool pool;
    std::optional<CudaStream> stream{std::in_place};
    CudaStream other;
};

TEST_F(BareHandle, RecordsAnEventAtFewFrees)
{
    SKIP_UNLESS_STAND_IN("it counts driver calls");
    warmUp(bare());
    auto const before = callCount("cuEventRecord");
    for (int round = 0; round < 10; ++round)
    {
        warmUp(bare());
    }
    EXPECT_LE(callCount("cuEventRecord") - before, 2000U / 100);
}

TEST_F(BareHandle, KeepsItsBlockWhileItsWorkRunsThoughItIsDestroyed)
{
    warmUp(bare());
    StreamGate gate{bare()};
    auto const block = freeWithWorkQueued();
    stream.emplace(); // This one may get the same handle.
    auto const taken = drain(pool, kLarge, 2, bare());
    gate.release();
    require(cuCtxSynchronize());
    EXPECT_FALSE(anyOverlaps(taken, block));
    EXPECT_TRUE(allHold(taken, 2));
    freeAll(pool, taken, bare());
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_F(BareHandle, GivesWayAtTheLimitBehindItsWork)
{
    pool.setLimit(kLarge);
    warmUp(bare());
    StreamGate gate{bare()};
    freeWithWorkQueued();
    auto const block = take(pool, kLarge, other);
    fill(block, 2, other);
    EXPECT_EQ(cuStreamQuery(other.get()), CUDA_ERROR_NOT_READY);
    gate.release();
    require(cuCtxSynchronize());
    EXPECT_TRUE(holds(block, 2));
}

TEST_F(BareHandle, IsAwaitedByThePoolsDestruction)
{
    std::optional<DevicePool> brief{std::in_place};
    StreamGate gate{bare()};
    for (int step = 0; step < 200; ++step)
    {
        brief->free(brief->allocate(kLarge, bare()), bare());
    }
    gate.releaseAfter();
    brief.reset();
    EXPECT_TRUE(gate.isReleased());
}

TEST_F(BareHandle, SharesAgainOnceAnotherStreamHasWantedItsMemory)
{
    warmUp(bare());
    static_cast<void>(pool.allocate(kLarge, other));
    auto const block = freeWithWorkQueued();
    synchronize(bare());
    EXPECT_EQ(pool.allocate(kLarge, other), block.data);
}

TEST_F(BareHandle, LeavesALongStepsMemoryToACaptureThatFollows)
{
    std::vector<Span> blocks(200);
    for (int step = 0; step < 3; ++step)
    {
        std::ranges::generate(blocks, [this] { return take(pool, kSmall, bare()); });
        freeAll(pool, blocks, bare());
    }
    synchronize(bare());
    auto const reserved = pool.getStats().reservedBytes;
    CapturedGraph graph{bare()};
    std::ranges::generate(blocks, [this] { return take(pool, kSmall, bare()); });
    graph.end();
    EXPECT_EQ(pool.getStats().reservedBytes, reserved);
}

TEST_F(BareHandle, LeavesAnyStepsMemoryToACaptureAtTheLimit)
{
    pool.setLimit(kLarge);
    warmUp(bare());
    StreamGate gate{bare()};
    auto const block = freeWithWorkQueued();
    CapturedGraph graph{other};
    gate.releaseAfter();
    EXPECT_EQ(pool.allocate(kLarge, other), block.data);
    EXPECT_TRUE(gate.isReleased());
    graph.end();
}

TEST_F(BareHandle, MakesNoMissRuinACaptureThatThePoolCannotSee)
{
    warmUp(bare(), kGiB);
    synchronize(bare());
    static_cast<void>(pool.allocate(1, other));
    CUgraph graph{};
    require(cuStreamBeginCapture(bare().get(), CU_STREAM_CAPTURE_MODE_RELAXED));
    static_cast<void>(pool.allocate(kGiB, other));
    ASSERT_EQ(cuStreamEndCapture(bare().get(), &graph), CUDA_SUCCESS);
    require(cuGraphDestroy(graph));
}

TEST_F(BareHandle, StreamsThatComeAndGoDoNotFillTheDevice)
{
    constexpr std::size_t kWorkingSet = 64 * kMiB;
    for (int request = 0; request < 64; ++request)
    {
        stream.emplace();
        warmUp(bare(), kWorkingSet);
        synchronize(bare());
    }
    EXPECT_LE(pool.getStats().peakReservedBytes, 16 * kWorkingSet);
    pool.validate();
}

} // namespace
} // namespace tensorhold::test
