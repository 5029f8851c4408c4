// Growing, shrinking, sleeping and waking at random under a tight limit, against a model of the contents.

#include "support/sanitizer.h"
#include "support/standIn.h"
#include "tags/fixtures.h"

#include <random>
#include <thread>

namespace tensorhold::test
{
namespace
{

constexpr std::size_t kMost = 24 * kMiB;
//! The model has a byte of each such stretch, at a place that differs from page to page.
constexpr std::size_t kSampleStride = kMiB - 4099;

class Walk
{
public:
    Walk(DevicePool& pool, std::string tag, unsigned seed, bool injectsFaults)
        : mPool{pool}
        , mTag{std::move(tag)}
        , mRandom{seed}
        , mInjectsFaults{injectsFaults}
    {
        TagScope const scope{mTag, kSleepable};
        for (auto& grown : mGrown)
        {
            grown.tensor = std::make_unique<GrowableTensor>(bytesShape(0), bytesShape(kMost), DataType::kUINT8, pool);
        }
    }

    void run(int steps)
    {
        for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step)
        {
            SCOPED_TRACE(step);
            switch (below(8))
            {
            case 0:
                sleep();
                break;
            case 1:
            case 2:
                wake();
                break;
            case 3:
                replaceBlock();
                break;
            default:
                resize(mGrown[below(mGrown.size())]);
            }
            mPool.validate();
            check();
        }
        std::ranges::for_each(mBlocks, [this](Block const& block) { mPool.free(block.span.data, mStream); });
        mGrown = {};
        mBlocks.clear();
        wakeTag(mTag);
    }

    int failures{};
    int sleeps{};

private:
    struct Grown
    {
        std::unique_ptr<GrowableTensor> tensor;
        std::vector<std::uint8_t> samples;
    };

    struct Block
    {
        Span span;
        std::uint8_t byte;
        bool isTagged;
    };

    std::size_t below(std::size_t bound)
    {
        return mRandom() % bound;
    }

    bool attempt(std::function<void()> const& call)
    {
        std::optional<InjectedFault> fault;
        if (mInjectsFaults && below(3) == 0)
        {
            fault.emplace(
                1 + below(below(2) == 0 ? 12 : 150), "", below(2) == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN);
        }
        bool succeeded = false;
        detail::logFailure([&] { succeeded = (call(), true); });
        failures += succeeded ? 0 : 1;
        fault.reset();
        auto mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
        require(cuThreadExchangeStreamCaptureMode(&mode));
        return succeeded;
    }

    [[nodiscard]] bool isAsleep() const
    {
        return statsOf(mTag).isAsleep;
    }

    void sleep()
    {
        bool const drops = below(5) == 0;
        if (!attempt([&] { sleepTag(mTag, drops ? SleepContents::kDROP : SleepContents::kKEEP); }))
        {
            return;
        }
        ++sleeps;
        EXPECT_EQ(statsOf(mTag).gpu.reservedBytes, 0);
        for (auto& grown : mGrown)
        {
            if (drops)
            {
                std::ranges::fill(grown.samples, 0);
            }
        }
        for (auto& block : mBlocks)
        {
            block.byte = drops && block.isTagged ? 0 : block.byte;
        }
    }

    void wake()
    {
        bool const hasWoken = attempt([this] { wakeTag(mTag); });
        EXPECT_EQ(hasWoken, !isAsleep());
    }

    void resize(Grown& grown)
    {
        auto const before = grown.tensor->getSize();
        auto const size = below(kMost);
        if (!attempt([&] { grown.tensor->resize(size); }))
        {
            EXPECT_EQ(grown.tensor->getSize(), before);
            return;
        }
        auto const count = (size + kSampleStride - 1) / kSampleStride;
        for (auto index = grown.samples.size(); index < count; ++index)
        {
            auto const byte = grown.samples.emplace_back(1 + below(255));
            fillDevice(spanOf(*grown.tensor).at(index * kSampleStride), byte, 1, mStream);
        }
        grown.samples.resize(count);
    }

    void replaceBlock()
    {
        if (mBlocks.size() >= 4)
        {
            mPool.free(mBlocks.front().span.data, mStream);
            mBlocks.erase(mBlocks.begin());
        }
        Block block{{nullptr, 1 + below(below(2) == 0 ? kSmall : kLarge)}, static_cast<std::uint8_t>(1 + below(255)),
            below(2) == 0};
        if (attempt(
                [&]
                {
                    block.span = block.isTagged ? takeUnder(mTag, {}, mPool, block.span.bytes, mStream)
                                                : take(mPool, block.span.bytes, mStream);
                }))
        {
            fill(mBlocks.emplace_back(block).span, block.byte, mStream);
        }
    }

    void check()
    {
        synchronize(mStream);
        bool const isAwake = !isAsleep();
        for (auto const& block : mBlocks)
        {
            EXPECT_TRUE((block.isTagged && !isAwake) || holds(block.span, block.byte));
        }
        for (auto const& grown : mGrown)
        {
            for (std::size_t index = 0; isAwake && index < grown.samples.size(); ++index)
            {
                ASSERT_TRUE(holds({spanOf(*grown.tensor).at(index * kSampleStride), 1}, grown.samples[index])) << index;
            }
        }
    }

    DevicePool& mPool;
    std::string mTag;
    std::mt19937 mRandom;
    bool mInjectsFaults;
    CudaStream mStream;
    std::array<Grown, 2> mGrown;
    std::vector<Block> mBlocks;
};

class RandomSleep : public testing::Test
{
protected:
    RandomSleep()
    {
        setLogLevel(LogLevel::kOFF);
    }

    ~RandomSleep() override
    {
        setLogLevel(LogLevel::kWARNING);
    }
};

TEST_F(RandomSleep, AThousandStepsLoseNoByteAndLeakNothing)
{
    trimPinned();
    auto const pinned = getPinnedStats().bytes;
    auto const before = onStandIn() ? liveObjects() : LiveObjects{};
    {
        DevicePool pool{{.limit = 44 * kMiB}};
        Walk walk{pool, ownTag(), 1, onStandIn()};
        constexpr int kSteps = kIsSanitized ? 200 : 1000;
        walk.run(kSteps);
        EXPECT_GT(walk.sleeps, kSteps / 20);
        EXPECT_GT(walk.failures, kSteps / 20);
        EXPECT_TRUE(trimsToNothing(pool));
    }
    trimPinned();
    EXPECT_EQ(getPinnedStats().bytes, pinned);
    auto const after = onStandIn() ? liveObjects() : LiveObjects{};
    EXPECT_EQ(std::tie(after.pages, after.mappings, after.reservations),
        std::tie(before.pages, before.mappings, before.reservations));
}

TEST_F(RandomSleep, ThreadsWithTagsOfTheirOwnShareAPool)
{
    DevicePool pool{{.limit = 128 * kMiB}};
    std::vector<std::jthread> threads;
    for (unsigned index = 0; index < 3; ++index)
    {
        threads.emplace_back(
            [&pool, index, tag = ownTag(std::to_string(index))]
            {
                common::setDevice(0);
                Walk{pool, tag, 2 + index, false}.run(kIsSanitized ? 40 : 100);
            });
    }
    threads.clear();
    EXPECT_TRUE(trimsToNothing(pool));
    trimPinned();
}

} // namespace
} // namespace tensorhold::test
