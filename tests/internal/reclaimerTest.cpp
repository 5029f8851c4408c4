#include "memory/pool/reclaimer.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

//! The whole limit is free, but a busy stream may still use it.
class ReclaimerTest : public HostParts
{
protected:
    ReclaimerTest()
    {
        laneOf(timelineOf(busy)).give(addPages(8));
    }

    BlockedStream busy;
    HostWait wait;
};

TEST_F(ReclaimerTest, MakesAStreamAndNotTheHostWaitAtTheLimit)
{
    CudaStream const stream;
    auto const timeline = timelineOf(stream);
    EXPECT_NE(reclaimer.refill(laneOf(timeline), {"allocate", 0, kPage, &timeline}, wait), 0U);
    EXPECT_FALSE(wait.isNeeded());
    EXPECT_EQ(cuStreamQuery(stream.get()), CUDA_ERROR_NOT_READY);
    finish(busy);
}

TEST_F(ReclaimerTest, LeavesTheWaitForACommitToItsCaller)
{
    auto const place = [this] { parts.supply.requireRoom(kPage); };
    EXPECT_FALSE(reclaimer.supplyPages({"commit", 0, kPage}, place, wait));
    EXPECT_TRUE(wait.isNeeded());
    busy.release();
    wait.run();
    EXPECT_TRUE(reclaimer.supplyPages({"commit", 0, kPage}, place, wait));
    EXPECT_EQ(parts.supply.getReservedBytes(), 7 * kPage);
}

TEST_F(ReclaimerTest, RefusesWithoutAWaitWhatCouldNeverFit)
{
    EXPECT_THROW_WITH(reclaimer.supplyPages(
                          {"commit", 0, 9 * kPage}, [] {}, wait),
        OutOfMemory, "commit");
    EXPECT_FALSE(wait.isNeeded());
}

} // namespace
} // namespace tensorhold::detail::pool
