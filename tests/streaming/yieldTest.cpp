// Resident groups make way for an allocation that would otherwise fail.

#include "streaming/model.h"

#include <future>
#include <thread>

namespace tensorhold::test
{
namespace
{

//! All groups are resident, and fill the pool to its limit.
class Yielding : public testing::Test
{
protected:
    WeightStreamer& start()
    {
        auto& streamer = mModel.start(100);
        mModel.pool.setLimit(streamer.getStats().gpuBytes);
        return streamer;
    }

    void allocateAndFree(std::size_t bytes)
    {
        auto const block = filled(take(mModel.pool, bytes, mModel.stream), 1, mModel.stream);
        EXPECT_TRUE(mModel.hasAllContents());
        EXPECT_TRUE(holds(block, 1));
        mModel.pool.free(block.data, mModel.stream);
    }

    Model mModel{32, kSmall};
};

TEST_F(Yielding, StreamsSomeGroupsUntilTheBudgetIsSetAgain)
{
    auto& streamer = start();
    auto const budget = streamer.getStats().budget;
    mModel.write(5, 1, mModel.stream);
    allocateAndFree(kLarge);
    EXPECT_FALSE(mModel.listStreamed().empty());
    EXPECT_FALSE(mModel.listResident().empty());
    EXPECT_EQ(streamer.getStats().budget, budget);

    streamer.setBudget(budget);
    EXPECT_TRUE(mModel.listStreamed().empty());
    EXPECT_TRUE(mModel.hasAllContents());
    EXPECT_TRUE(mModel.leavesNothing());
}

TEST_F(Yielding, GoesDownToTheLeastBudgetButSparesAHeldGroup)
{
    auto& streamer = start();
    streamer.acquire(7, mModel.stream);
    allocateAndFree(mModel.pool.getLimit() - mModel.findLeastBudget() - kPage);
    EXPECT_EQ(mModel.listResident(), Order{7});
    streamer.release(7, mModel.stream);
}

TEST_F(Yielding, LeavesAPreferenceToTheMemoryThatIsLeft)
{
    auto& streamer = start();
    auto const block = take(mModel.pool, kLarge, mModel.stream);
    auto const wanted = mModel.listStreamed().front();
    streamer.prefer(Order{wanted});
    EXPECT_TRUE(streamer.isResident(wanted));
    EXPECT_TRUE(mModel.hasAllContents());
    mModel.pool.free(block.data, mModel.stream);
}

TEST_F(Yielding, IsNotForAHopelessRequest)
{
    start();
    EXPECT_THROW(allocateAndFree(mModel.pool.getLimit()), OutOfMemory);
    EXPECT_TRUE(mModel.listStreamed().empty());
}

TEST_F(Yielding, IsNotForATagsLimit)
{
    start();
    TagScope const scope{ownTag(), {.limit = kMiB}};
    for (auto const limit : {mModel.pool.getLimit(), PoolOptions::kNoLimit})
    {
        mModel.pool.setLimit(limit);
        EXPECT_THROW(allocateAndFree(kLarge), OutOfMemory);
        EXPECT_TRUE(mModel.listStreamed().empty());
    }
}

TEST_F(Yielding, IsNotForAnotherPoolsLimit)
{
    start();
    DevicePool other{{.limit = kPage}};
    EXPECT_THROW(static_cast<void>(other.allocate(kLarge)), OutOfMemory);
    EXPECT_TRUE(mModel.listStreamed().empty());
}

TEST_F(Yielding, CanBeTurnedOff)
{
    mModel.options.yieldsMemory = false;
    start();
    EXPECT_THROW(allocateAndFree(kLarge), OutOfMemory);
    EXPECT_TRUE(mModel.listStreamed().empty());
}

TEST_F(Yielding, IsReportedLikeEveryRearrangementAfterTheConstructor)
{
    std::vector<std::size_t> streamedCounts;
    mModel.options.afterRearranging = [&]
    {
        ASSERT_NE(mModel.streamer, nullptr);
        streamedCounts.push_back(mModel.listStreamed().size());
    };
    auto& streamer = start();
    EXPECT_TRUE(mModel.hasAllContents());
    EXPECT_TRUE(streamedCounts.empty());
    allocateAndFree(kLarge);
    auto const afterYield = mModel.listStreamed().size();
    streamer.setBudget(mModel.findLeastBudget());
    EXPECT_EQ(streamedCounts, (std::vector{afterYield, mModel.groups.size()}));
}

TEST_F(Yielding, OnAnotherThreadEndsBeforeTheStreamerDoes)
{
    std::promise<void> hasYielded;
    std::atomic<bool> hasReturned{false};
    mModel.options.afterRearranging = [&]
    {
        hasYielded.set_value();
        std::this_thread::sleep_for(std::chrono::milliseconds{30});
        hasReturned = true;
    };
    start();
    auto block = std::async(std::launch::async, [this] { return mModel.pool.allocate(kLarge, mModel.stream); });
    hasYielded.get_future().wait();
    mModel.streamer.reset();
    EXPECT_TRUE(hasReturned);
    mModel.pool.free(block.get(), mModel.stream);
    EXPECT_TRUE(trimsToNothing(mModel.pool));
}

TEST_F(Yielding, MayEndTheStreamerFromItsReport)
{
    mModel.options.afterRearranging = [this] { mModel.streamer.reset(); };
    start();
    mModel.pool.free(mModel.pool.allocate(kLarge, mModel.stream), mModel.stream);
    EXPECT_EQ(mModel.streamer, nullptr);
    EXPECT_TRUE(trimsToNothing(mModel.pool));
}

} // namespace
} // namespace tensorhold::test
