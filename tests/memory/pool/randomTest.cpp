// Seeded random calls from several threads and streams. Each block carries stamps that its last user reads back.

#include "memory/pool/fixtures.h"
#include "tensorhold/device/device.h"

#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <random>
#include <thread>
#include <tuple>
#include <utility>

namespace tensorhold::test
{
namespace
{

using Stamp = std::uint32_t;

constexpr std::size_t kMostLive = 24;
constexpr std::size_t kLargestBlock = 12 * kMiB;
//! Near what a worker has live, so that pages have to move whatever the growth policy is.
constexpr std::size_t kLimitPerWorker = 40 * kMiB;

struct Stamped
{
    Span block;
    Stamp stamp{};
    std::size_t stream{}; //!< The one that has used it so far.
};

//! The ends of a block and a word in each page between them. Filling every byte would take most of the test's time.
std::vector<void*> stampedWords(Span block)
{
    std::vector<void*> words;
    for (std::size_t offset = 0; offset + sizeof(Stamp) < block.bytes; offset += 2 * kMiB)
    {
        words.push_back(block.at(offset));
    }
    words.push_back(block.at(block.bytes - sizeof(Stamp)));
    return words;
}

//! The streams that all workers share, and the blocks that they pass to each other.
struct Shared
{
    Shared(PageKind pages, std::size_t workers)
        : pool{{.pages = pages, .limit = PoolOptions::kNoLimit}}
        , limit{workers * kLimitPerWorker}
    {
        for (auto const kind :
            {StreamKind::kOWN, StreamKind::kOWN, StreamKind::kVOUCHED, StreamKind::kRAW, StreamKind::kLEGACY})
        {
            streams.emplace_back(kind);
        }
    }

    DevicePool pool;
    std::size_t limit;
    std::deque<AnyStream> streams;
    std::atomic<Stamp> lastStamp{0};
    std::mutex mutex;
    std::vector<Stamped> passedOn;
};

class Worker
{
public:
    Worker(Shared& shared, unsigned seed, std::size_t steps)
        : mShared{shared}
        , mPool{shared.pool}
        , mArena{shared.pool.createArena()}
        , mRandom{seed}
    {
        // Pinned, so that a read does not make the host wait for the stream.
        void* found = nullptr;
        require(cuMemHostAlloc(&found, (steps + 1) * (kLargestBlock / kMiB) * sizeof(Stamp), 0));
        mFound = static_cast<Stamp*>(found);
    }

    Worker(Worker const&) = delete;
    Worker& operator=(Worker const&) = delete;

    ~Worker()
    {
        EXPECT_EQ(cuMemFreeHost(mFound), CUDA_SUCCESS);
    }

    //! Retires at most one block.
    void step()
    {
        auto const choice = below(100);
        if (choice < 2)
        {
            mPool.trim(below(mShared.limit));
        }
        else if (choice < 6)
        {
            mHolds.clear();
        }
        else if (choice < 10 && !mLive.empty())
        {
            swapWithAnotherWorker(mLive[below(mLive.size())]);
        }
        else if (below(2 * kMostLive) < mLive.size() || mLive.size() == kMostLive)
        {
            std::swap(mLive[below(mLive.size())], mLive.back());
            retireLast();
        }
        else
        {
            allocate();
        }
    }

    void finish()
    {
        while (!mLive.empty())
        {
            retireLast();
        }
        mHolds.clear();
    }

    //! Takes the blocks that no worker picked up.
    void adoptLeftovers()
    {
        mLive = std::exchange(mShared.passedOn, {});
    }

    //! Once all streams are done.
    void expectEveryStampWasIntact() const
    {
        EXPECT_FALSE(mExpected.empty());
        auto const [expected, found] = std::mismatch(mExpected.begin(), mExpected.end(), mFound);
        EXPECT_TRUE(expected == mExpected.end()) << "block " << *expected << " was overwritten with " << *found;
    }

private:
    [[nodiscard]] std::size_t below(std::size_t bound)
    {
        return mRandom() % bound;
    }

    [[nodiscard]] bool onHost() const
    {
        return mPool.getDevice() < 0;
    }

    [[nodiscard]] StreamRef streamAt(std::size_t index) const
    {
        return mShared.streams[index];
    }

    void allocate()
    {
        auto const most = below(3) == 0 ? kLargestBlock : std::size_t{16} << below(17);
        auto const bytes = (1 + below(most / sizeof(Stamp))) * sizeof(Stamp);
        Stamped made{{}, ++mShared.lastStamp, below(mShared.streams.size())};
        try
        {
            made.block = take(mPool, bytes, streamAt(made.stream), below(8) == 0 ? mArena : ArenaId::kDEFAULT);
        }
        catch (OutOfMemory const& error)
        {
            EXPECT_EQ(mPool.getLimit(), mShared.limit) << error.what();
            return;
        }
        for (auto* const word : stampedWords(made.block))
        {
            onHost() ? static_cast<void>(std::memcpy(word, &made.stamp, sizeof(Stamp)))
                     : require(cuMemsetD32Async(devicePointer(word), made.stamp, 1, streamAt(made.stream).get()));
        }
        mLive.push_back(made);
    }

    void swapWithAnotherWorker(Stamped& mine)
    {
        std::scoped_lock const lock{mShared.mutex};
        if (!mShared.passedOn.empty())
        {
            std::swap(mine, mShared.passedOn.back());
            return;
        }
        mShared.passedOn.push_back(std::exchange(mine, mLive.back()));
        mLive.pop_back();
    }

    void readStamps(Stamped const& from, StreamRef reader)
    {
        // The reads then come long after the free, so a block that is reused early has lost its stamps by then.
        if (!onHost() && below(16) == 0)
        {
            auto const lag = [](void* /*unused*/) { std::this_thread::sleep_for(std::chrono::milliseconds{1}); };
            require(cuLaunchHostFunc(reader.get(), lag, nullptr));
        }
        for (auto* const word : stampedWords(from.block))
        {
            auto* const found = mFound + mExpected.size();
            onHost() ? static_cast<void>(std::memcpy(found, word, sizeof(Stamp)))
                     : require(cuMemcpyDtoHAsync(found, devicePointer(word), sizeof(Stamp), reader.get()));
            mExpected.push_back(from.stamp);
        }
    }

    //! Reads a block's stamps and frees it, in any of the ways that the pool allows.
    void retireLast()
    {
        auto const last = mLive.back();
        mLive.pop_back();
        auto const owner = streamAt(last.stream);
        auto const reader = below(2) == 0 ? owner : streamAt(below(mShared.streams.size()));
        require(cuEventRecord(mEvent.get(), owner.get()));
        require(cuStreamWaitEvent(reader.get(), mEvent.get(), CU_EVENT_WAIT_DEFAULT));

        auto* const inside = last.block.at(below(last.block.bytes));
        if (below(16) == 0)
        {
            mHolds.push_back(mPool.hold(inside));
        }
        auto const way = below(8);
        if (way == 0)
        {
            mPool.recordStream(inside, reader);
        }
        readStamps(last, reader);
        if (way == 1)
        {
            EXPECT_TRUE(mPool.recordUse(inside, reader));
        }
        mPool.free(last.block.data, way <= 1 ? owner : reader);
    }

    Shared& mShared;
    DevicePool& mPool;
    ArenaId mArena;
    std::mt19937_64 mRandom;
    CudaEvent mEvent;
    std::vector<Stamped> mLive;
    std::vector<DevicePool::Hold> mHolds;
    std::vector<Stamp> mExpected;
    Stamp* mFound{};
};

//! The pages, the number of threads and the seed.
using Setting = std::tuple<PageKind, unsigned, unsigned>;

class PoolRandom : public testing::TestWithParam<Setting>
{
};

std::string nameOfSetting(testing::TestParamInfo<Setting> const& test)
{
    auto const [pages, threads, seed] = test.param;
    return (pages == PageKind::kGPU ? "Gpu" : "Host") + std::to_string(threads) + "ThreadsSeed" + std::to_string(seed);
}

INSTANTIATE_TEST_SUITE_P(, PoolRandom,
    testing::Combine(
        testing::Values(PageKind::kGPU, PageKind::kHOST), testing::Values(1U, 4U), testing::Values(1U, 2U)),
    nameOfSetting);

TEST_P(PoolRandom, KeepsEveryBlocksContentsAndEveryInvariant)
{
    constexpr std::size_t kSteps = 3000;
    constexpr std::size_t kPhases = 4;
    auto const [pages, threads, seed] = GetParam();
    Shared shared{pages, threads};
    std::deque<Worker> workers;
    for (unsigned index = 0; index < threads; ++index)
    {
        workers.emplace_back(shared, seed * threads + index, kSteps + kMostLive);
    }

    auto const work = [&shared, count = kSteps / kPhases / threads](Worker& worker)
    {
        common::setDevice(0);
        for (std::size_t step = 0; step < count; ++step)
        {
            ASSERT_NO_THROW(worker.step()) << "at step " << step;
            // A check takes far longer than a step, and would leave the streams idle.
            if (step % 16 == 0)
            {
                ASSERT_NO_THROW(shared.pool.validate()) << "after step " << step;
            }
        }
    };
    // Without the limit the pool has to keep streams apart; with it, to make one wait for another.
    for (std::size_t phase = 0; phase < kPhases; ++phase)
    {
        shared.pool.setLimit(phase % 2 == 0 ? shared.limit : PoolOptions::kNoLimit);
        std::vector<std::jthread> running;
        for (auto& worker : workers)
        {
            running.emplace_back(work, std::ref(worker));
        }
    }
    for (auto& worker : workers)
    {
        worker.finish();
        worker.adoptLeftovers();
        worker.finish();
    }

    EXPECT_TRUE(trimsToNothing(shared.pool));
    require(cuCtxSynchronize());
    for (auto const& worker : workers)
    {
        worker.expectEveryStampWasIntact();
    }
    auto const stats = shared.pool.getStats();
    EXPECT_GT(stats.pagesMoved, 0U);
    EXPECT_EQ(stats.frees, stats.allocations);
    EXPECT_EQ(stats.pagesReleased, stats.pagesCreated);
}

} // namespace
} // namespace tensorhold::test
