// Memory outside the pool that was kept for a graph must not stand in the pool's way once the graph is gone.

#include "support/graph.h"
#include "support/standIn.h"
#include "tags/fixtures.h"

namespace tensorhold::test
{
namespace
{

constexpr std::size_t kRoom = 64 * kMiB;
//! Two of these do not fit.
constexpr std::size_t kMostOfTheRoom = 40 * kMiB;

//! A device with little room, and a graph whose freed buffer takes most of it.
class KeptForAGraph : public testing::Test
{
protected:
    void SetUp() override
    {
        SKIP_UNLESS_STAND_IN("it shrinks the device");
        mSmall.emplace(standin::DeviceTraits{.freeBytes = kRoom});
        common::setDevice(mSmall->device());
        pool.emplace(PoolOptions{.device = mSmall->device()});
        mManager.emplace(std::make_shared<CudaStream>());
    }

    void captureAndFree(std::size_t bytes = kMostOfTheRoom)
    {
        auto const buffer = BufferManager::gpuSync(bytes);
        graph.emplace(mManager->getStream());
        mManager->setZero(*buffer);
        graph->end();
    }

    void expectToFitOnlyOnceTheGraphIsGone(std::function<void()> const& takeMost)
    {
        captureAndFree();
        EXPECT_THROW(takeMost(), OutOfMemory);
        graph->reset();
        EXPECT_NO_THROW(takeMost());
    }

private:
    std::optional<AlteredDevice> mSmall;
    std::optional<BufferManager> mManager;

protected:
    std::optional<DevicePool> pool;
    std::optional<CapturedGraph> graph;
};

TEST_F(KeptForAGraph, GivesWayToAnAllocation)
{
    expectToFitOnlyOnceTheGraphIsGone([&] { pool->free(pool->allocate(kMostOfTheRoom)); });
}

TEST_F(KeptForAGraph, GivesWayToGrowth)
{
    GrowableTensor tensor{bytesShape(0), bytesShape(kMostOfTheRoom), DataType::kUINT8, *pool};
    expectToFitOnlyOnceTheGraphIsGone([&] { tensor.resize(kMostOfTheRoom); });
}

TEST_F(KeptForAGraph, GivesWayToAGrowableTensorsFirstPage)
{
    auto const create = [&] {
        GrowableTensor const tensor{bytesShape(0), bytesShape(kMostOfTheRoom), DataType::kUINT8, *pool};
    };
    captureAndFree(kRoom);
    EXPECT_THROW(create(), OutOfMemory);
    graph->reset();
    EXPECT_NO_THROW(create());
}

TEST_F(KeptForAGraph, GivesWayToAWake)
{
    auto const block = takeUnder(ownTag(), kSleepable, *pool, kMostOfTheRoom);
    fill(block, 7, {});
    sleepTag(ownTag());
    expectToFitOnlyOnceTheGraphIsGone([] { wakeTag(ownTag()); });
    EXPECT_TRUE(holds(block, 7));
    pool->free(block.data);
}

TEST_F(KeptForAGraph, GoesBackAtATrimOfThePool)
{
    captureAndFree();
    pool->trim();
    EXPECT_EQ(freeOnDevice(), kRoom - kMostOfTheRoom);
    graph->reset();
    pool->trim();
    EXPECT_EQ(freeOnDevice(), kRoom);
}

} // namespace
} // namespace tensorhold::test
