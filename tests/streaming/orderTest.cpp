// Any order of use is right, on any streams, and one that repeats is learned.

#include "streaming/model.h"
#include "support/blockedStream.h"
#include "support/standIn.h"

#include <future>

namespace tensorhold::test
{
namespace
{

//! Together they exceed the ring, so a wrong guess shows as bytes that are sent twice.
constexpr std::size_t kLargeGroup = kPage;

void addNoise(Model& model, std::size_t groupCount)
{
    auto contents = noise(kLargeGroup, model.random);
    for (std::size_t group = 0; group < groupCount; ++group)
    {
        std::rotate(contents.begin(), contents.begin() + 1, contents.end());
        model.addGroup({contents});
    }
}

void runWithoutReading(Model& model, Order const& order)
{
    for (auto const group : order)
    {
        model.streamer->acquire(group, model.stream);
        model.streamer->release(group, model.stream);
    }
}

TEST(OrderOfUse, MayCycleRepeatSkipAndTurnBack)
{
    Model model;
    model.start(4);
    ASSERT_FALSE(model.listResident().empty());
    ASSERT_GT(model.listStreamed().size(), 2);
    for (auto const& order :
        {model.listAll(), Order{0, 0, 1, 1, 1, 2, 1, 2}, Order{0, 3, 6, 9}, Order{9, 8, 7, 6, 5, 4}})
    {
        for (int pass = 0; pass < 3; ++pass)
        {
            model.run(order, model.stream);
        }
        EXPECT_TRUE(model.isIntact());
    }
}

TEST(OrderOfUse, MayBeRandomOnStreamsOfEveryKindThatLag)
{
    for (unsigned seed = 0; seed < 4; ++seed)
    {
        SCOPED_TRACE(seed);
        Model model{6};
        addNoise(model, 4);
        model.groups[1].slot = model.groups[7].slot = seed % 2;
        model.start(seed);
        model.random.seed(seed);
        std::array const streams{AnyStream{StreamKind::kOWN}, AnyStream{StreamKind::kRAW},
            AnyStream{StreamKind::kLEGACY}, AnyStream{StreamKind::kPER_THREAD}};
        for (int round = 0; round < 3; ++round)
        {
            BlockedStream late;
            for (std::size_t step = 0, group = 0; step < 16; ++step)
            {
                group = (group + (model.random() % 2 == 0 ? 1 : model.random())) % model.groups.size();
                auto const choice = model.random() % (streams.size() + 1);
                model.run({group}, choice < streams.size() ? StreamRef{streams[choice]} : StreamRef{late});
            }
            late.releaseAfter(std::chrono::milliseconds{5});
            EXPECT_TRUE(model.isIntact());
        }
    }
}

TEST(OrderOfUse, KeepsAGroupInItsSlotUntilEveryStreamThatHeldItIsDone)
{
    Model model;
    auto& streamer = model.start();
    CudaStream const other;
    streamer.acquire(1, model.stream);
    BlockedStream late;
    model.run({1}, late);
    streamer.release(1, model.stream);
    model.run({2, 4}, other);
    late.releaseAfter();
    EXPECT_TRUE(model.isIntact());
}

TEST(OrderOfUse, MakesASecondHolderWaitForTheFirstOnesLoad)
{
    Model model;
    auto& streamer = model.start();
    BlockedStream late;
    streamer.acquire(1, late);
    model.run({1}, model.stream);
    streamer.release(1, late);
    late.releaseAfter();
    EXPECT_TRUE(model.isIntact());
}

TEST(OrderOfUse, NeverBlocksTheHostInASteadyStep)
{
    Model model{3};
    addNoise(model, 7);
    model.start(4);
    EXPECT_TRUE(model.hasAllContents());
    BlockedStream late;
    for (int pass = 0; pass < 3; ++pass)
    {
        model.run(model.listAll(), late);
    }
    EXPECT_FALSE(late.isReleased());
    late.release();
    EXPECT_TRUE(model.isIntact());
}

TEST(OrderOfUse, NeitherMapsNorAllocatesNorWaitsInASteadyStep)
{
    SKIP_UNLESS_STAND_IN("it counts calls");
    Model model;
    model.start(4);
    auto const countCalls = []
    {
        std::map<std::string, std::uint64_t> counts;
        for (auto const* const name :
            {"cuMemMap", "cuMemUnmap", "cuMemSetAccess", "cuMemCreate", "cuMemHostAlloc", "cuMemHostRegister",
                "cuStreamCreateWithPriority", "cuStreamSynchronize", "cuEventSynchronize", "cuCtxSynchronize"})
        {
            counts[name] = callCount(name);
        }
        return counts;
    };
    runWithoutReading(model, model.listAll());
    auto const before = countCalls();
    for (int pass = 0; pass < 3; ++pass)
    {
        runWithoutReading(model, model.listAll());
    }
    EXPECT_EQ(countCalls(), before);
}

TEST(OrderOfUse, IsLearnedSoThatNothingIsSentTwice)
{
    Model model{0};
    addNoise(model, 8);
    auto const& streamer = model.start();
    // As listed, shuffled, with one group twice, and with each group twice.
    for (auto const& order : {model.listAll(), Order{5, 2, 7, 0, 3, 6, 1, 4}, Order{0, 1, 2, 3, 0, 4, 5, 6, 7},
             Order{0, 1, 2, 3, 4, 5, 1, 0, 3, 2, 5, 4}})
    {
        SCOPED_TRACE(testing::PrintToString(order));
        for (int pass = 0; pass < 3; ++pass)
        {
            runWithoutReading(model, order);
        }
        auto const before = streamer.getStats();
        model.run(order, model.stream);
        model.run(order, model.stream);
        auto const after = streamer.getStats();
        EXPECT_EQ(after.loads - before.loads, 2 * order.size());
        EXPECT_EQ(after.loadedBytes - before.loadedBytes, 2 * order.size() * kLargeGroup);
        // How much is under way at the end of a pass may differ by a group.
        EXPECT_LE(after.sentBytes - before.sentBytes, (2 * order.size() + 1) * kLargeGroup);
        EXPECT_TRUE(model.isIntact());
    }
}

TEST(OrderOfUse, HasTheNextGroupsSentBeforeTheirTurn)
{
    Model model{0};
    addNoise(model, 8);
    auto const& streamer = model.start();
    auto const before = streamer.getStats().sentBytes;
    runWithoutReading(model, {0});
    EXPECT_GE(streamer.getStats().sentBytes - before, 2 * kLargeGroup);
}

TEST(OrderOfUse, LoadsNothingForAGroupThatIsStillInItsSlot)
{
    Model model;
    auto const& streamer = model.start();
    model.run({1}, model.stream);
    auto const loads = streamer.getStats().loads;
    model.run({1, 1}, model.stream);
    EXPECT_EQ(streamer.getStats().loads, loads);
    EXPECT_TRUE(model.isIntact());
}

TEST(OrderOfUse, MayComeFromThreadsWhileTheBudgetChanges)
{
    constexpr std::size_t kThreads = 3;
    Model model{0};
    for (std::uint8_t group = 0; group < 12; ++group)
    {
        model.addGroup({Bytes(kSmall, group + 1)}, group % kThreads);
    }
    auto& streamer = model.start(2);
    auto const work = [&](std::size_t slot)
    {
        common::setDevice(0);
        CudaStream const stream;
        std::mt19937 random(slot);
        for (int step = 0; step < 60; ++step)
        {
            auto const group = random() % 4 * kThreads + slot;
            streamer.acquire(group, stream);
            stream.synchronize();
            EXPECT_TRUE(holds({streamer.getTensor(group, 0).data, kSmall}, group + 1)) << group;
            streamer.release(group, stream);
        }
    };
    std::vector<std::future<void>> threads;
    for (std::size_t slot = 0; slot < kThreads; ++slot)
    {
        threads.push_back(std::async(std::launch::async, work, slot));
    }
    for (std::size_t round = 0; round < 10; ++round)
    {
        // Each thread may hold a resident group.
        streamer.setBudget(model.findLeastBudget() + (kThreads + round % 2 * 2) * kPage);
        streamer.prefer(Order{round});
        EXPECT_LE(streamer.getStats().gpuBytes, streamer.getStats().budget);
    }
    std::ranges::for_each(threads, &std::future<void>::get);
    EXPECT_TRUE(model.hasAllContents());
}

} // namespace
} // namespace tensorhold::test
