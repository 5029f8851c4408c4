// Hits beside other threads' hits and slow paths.

#include "memory/pool/fixtures.h"
#include "support/standIn.h"
#include "tensorhold/device/device.h"
#include "tensorhold/memory/tags.h"

#include <barrier>
#include <future>
#include <random>
#include <thread>

namespace tensorhold::test
{
namespace
{

constexpr std::size_t kThreads = 4;

void onEachThread(std::function<void(std::size_t, CudaStream const&)> const& work)
{
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (std::size_t index = 0; index < kThreads; ++index)
    {
        threads.emplace_back(
            [&work, index]
            {
                common::setDevice(0);
                work(index, CudaStream{});
            });
    }
}

class SlowPath : public testing::TestWithParam<StreamKind>
{
};

INSTANTIATE_TEST_SUITE_P(, SlowPath, testing::Values(StreamKind::kOWN, StreamKind::kRAW, StreamKind::kLEGACY),
    [](auto const& test) { return nameOf(test.param); });

TEST_P(SlowPath, HoldsUpNoHitWhileItIsInTheDriver)
{
    SKIP_UNLESS_STAND_IN("it stops a thread inside the driver");
    DevicePool pool;
    AnyStream const same{GetParam()};
    CudaStream const other;
    std::array<StreamRef, 2> const streams{same, other};
    std::array blocks{pool.allocate(kSmall, same), pool.allocate(kSmall, other)};
    auto const hit = [&]
    {
        common::setDevice(0);
        for (std::size_t index = 0; index < blocks.size(); ++index)
        {
            pool.free(blocks[index], streams[index]);
            blocks[index] = pool.allocate(kSmall, streams[index]);
        }
    };

    std::future<void> hits;
    std::size_t calls = 0;
    bool isHeldUp = false;
    InjectedFault never{SIZE_MAX};
    never.beforeEachCall(
        [&]
        {
            if (!isHeldUp)
            {
                ++calls;
                hits = std::async(std::launch::async, hit);
                isHeldUp = hits.wait_for(std::chrono::seconds{10}) == std::future_status::timeout;
            }
        });
    Checkerboard const board{pool, same};
    pool.setLimit(pool.getStats().reservedBytes);
    board.fillAndFreeHoles(pool, 1, same);
    pool.free(pool.allocate(Checkerboard::kJoined, same), same);
    pool.free(pool.allocate(Checkerboard::kJoined, other), other);
    freeAll(pool, board.kept, same);
    pool.trim();
    never.disarm();

    EXPECT_FALSE(isHeldUp) << "by driver call " << calls;
    EXPECT_GT(pool.getStats().pagesMoved, 0U);
    EXPECT_GT(pool.getStats().pagesReleased, 0U);
    pool.validate();
}

TEST(PoolThreads, PeakIsOfWhatWasLiveAtOnce)
{
    DevicePool pool;
    std::barrier turn{kThreads};
    for (bool const isAtOnce : {false, true})
    {
        pool.resetPeaks();
        onEachThread(
            [&](std::size_t own, CudaStream const& stream)
            {
                for (std::size_t round = 0; round < 16 * kThreads; ++round)
                {
                    void* const block = isAtOnce || round % kThreads == own ? pool.allocate(kSmall, stream) : nullptr;
                    turn.arrive_and_wait();
                    pool.free(block, stream);
                    turn.arrive_and_wait();
                }
            });
        EXPECT_EQ(pool.getStats().peakLiveBytes, isAtOnce ? kThreads * kSmall : kSmall);
    }
    EXPECT_EQ(pool.getStats().frees, 16 * kThreads * (1 + kThreads));
}

TEST(PoolThreads, NeverPassATagsLimitTogether)
{
    constexpr std::size_t kMostBlocks = kThreads - 1;
    DevicePool pool;
    std::atomic<std::size_t> live{};
    std::atomic<bool> isWrong{};
    std::barrier turn{kThreads};
    onEachThread(
        [&](std::size_t /*own*/, CudaStream const& stream)
        {
            TagScope const scope{"threads' limit", {.limit = kMostBlocks * kSmall}};
            for (int round = 0; round < 200; ++round)
            {
                void* block = nullptr;
                try
                {
                    block = pool.allocate(kSmall, stream);
                    ++live;
                }
                catch (OutOfMemory const&)
                {
                }
                turn.arrive_and_wait();
                isWrong = isWrong || live != kMostBlocks;
                turn.arrive_and_wait();
                live -= block != nullptr ? 1 : 0;
                pool.free(block, stream);
                turn.arrive_and_wait();
            }
        });
    EXPECT_FALSE(isWrong);
    pool.validate();
}

TEST(PoolThreads, AreNotRefusedWhatTheLimitHasRoomFor)
{
    DevicePool pool{{.limit = kThreads * kLarge}};
    std::array<CudaStream, 3> const streams;
    onEachThread(
        [&](std::size_t own, CudaStream const& /*stream*/)
        {
            std::mt19937 random(own);
            for (int step = 0; step < 5000; ++step)
            {
                auto const& stream = streams[random() % streams.size()];
                ASSERT_NO_THROW(pool.free(pool.allocate(kLarge, stream), stream));
            }
        });
}

TEST(PoolThreads, KeepTheirBytesWhileTheyShareStreamsAndPagesMove)
{
    DevicePool pool{{.limit = 96 * kMiB}};
    std::array<CudaStream, 2> const shared;
    onEachThread(
        [&](std::size_t own, CudaStream const& /*stream*/)
        {
            // Two threads on each stream, one of them through its bare handle.
            auto const stream = own < 2 ? StreamRef{shared[own]} : StreamRef{shared[own - 2].get()};
            std::mt19937 random(own);
            std::array<Span, 3> blocks{};
            for (int step = 0; step < 150; ++step)
            {
                auto& block = blocks[random() % blocks.size()];
                synchronize(stream);
                EXPECT_TRUE(block.data == nullptr || holds({block.data, 256}, own));
                EXPECT_TRUE(block.data == nullptr || holds({block.at(block.bytes - 256), 256}, own));
                pool.free(block.data, stream);
                block = take(pool, 256 + random() % (step % 2 == 0 ? kSmall : kLarge), stream);
                fill(block, own, stream);
                if (step % 32 == 0)
                {
                    pool.validate();
                    pool.trim(64 * kMiB);
                }
            }
            freeAll(pool, {blocks.begin(), blocks.end()}, stream);
        });
    EXPECT_TRUE(trimsToNothing(pool));
}

} // namespace
} // namespace tensorhold::test
