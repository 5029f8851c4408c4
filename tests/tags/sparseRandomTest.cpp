// Committing, decommitting, sleeping and waking at random under a tight limit, against a model of each page.

#include "support/sanitizer.h"
#include "support/standIn.h"
#include "tags/sparseFixtures.h"

#include <random>

namespace tensorhold::test
{
namespace
{

class SparseWalk
{
public:
    SparseWalk(DevicePool& pool, unsigned seed)
        : mPool{pool}
        , mRandom{seed}
    {
        TagScope const scope{mTag, kSleepable};
        for (auto const pageBytes : {kPage, 2 * kPage})
        {
            SparseMemory const memory{kPages * pageBytes, pool, pageBytes};
            mModels.push_back({memory, TensorRef::of(memory.data(), DataType::kUINT8, bytesShape(memory.getBytes()))});
        }
    }

    void step()
    {
        auto const choice = below(12);
        if (choice == 0)
        {
            sleep();
        }
        else if (choice < 4)
        {
            bool const hasWoken = attempt([this] { wakeTag(mTag); });
            EXPECT_EQ(hasWoken, !statsOf(mTag).isAsleep);
        }
        else if (choice == 4)
        {
            // An ordinary block takes pages, and gives them back dirty.
            Span block{nullptr, 1 + below(3 * kPage)};
            if (attempt([&] { block = take(mPool, block.bytes, mStream); }))
            {
                fill(block, UINT8_MAX, mStream);
                mPool.free(block.data, mStream);
            }
        }
        else
        {
            change(mModels[below(mModels.size())], choice < 9);
        }
        mPool.validate();
        check();
    }

    void finish()
    {
        mModels.clear();
        wakeTag(mTag);
    }

    int failures{};
    int sleeps{};
    int commits{};

private:
    static constexpr std::size_t kPages = 12;

    struct Model
    {
        SparseMemory memory;
        TensorRef all;
        //! The first and the last byte of each committed page.
        std::array<std::optional<std::uint8_t>, kPages> pages{};

        [[nodiscard]] std::array<Span, 2> endsOf(std::size_t page) const
        {
            auto* const begin = static_cast<std::byte*>(all.data) + page * memory.getPageBytes();
            return {{{begin, 1}, {begin + memory.getPageBytes() - 1, 1}}};
        }
    };

    std::size_t below(std::size_t bound)
    {
        return mRandom() % bound;
    }

    bool attempt(std::function<void()> const& call)
    {
        std::optional<InjectedFault> fault;
        if (onStandIn() && below(3) == 0)
        {
            fault.emplace(
                1 + below(below(2) == 0 ? 12 : 60), "", below(2) == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN);
        }
        bool succeeded = false;
        detail::logFailure([&] { succeeded = (call(), true); });
        failures += succeeded ? 0 : 1;
        fault.reset();
        auto mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
        require(cuThreadExchangeStreamCaptureMode(&mode));
        return succeeded;
    }

    void sleep()
    {
        bool const drops = below(4) == 0;
        if (!attempt([&] { sleepTag(mTag, drops ? SleepContents::kDROP : SleepContents::kKEEP); }))
        {
            return;
        }
        ++sleeps;
        EXPECT_EQ(statsOf(mTag).gpu.reservedBytes, 0);
        for (auto& model : mModels)
        {
            std::ranges::replace_if(
                model.pages, [drops](auto page) { return drops && page; }, std::uint8_t{});
        }
    }

    void change(Model& model, bool isCommit)
    {
        auto const pageBytes = model.memory.getPageBytes();
        auto const begin = below(2 * kPages) * pageBytes / 2;
        auto const end = std::min(begin + (1 + below(8)) * pageBytes / 2, kPages * pageBytes);
        auto const view = model.all.narrow(0, static_cast<std::int64_t>(begin), static_cast<std::int64_t>(end - begin));
        if (!isCommit)
        {
            // It cannot fail: a fence that the driver refuses is placed later.
            ASSERT_TRUE(attempt([&] { decommit(view); }));
            for (auto page = (begin + pageBytes - 1) / pageBytes; page < end / pageBytes; ++page)
            {
                model.pages.at(page).reset();
            }
            return;
        }
        if (!attempt([&] { commit(view); }))
        {
            return;
        }
        ++commits;
        for (auto page = begin / pageBytes; page * pageBytes < end; ++page)
        {
            auto const before = model.pages.at(page).value_or(0);
            auto const after = model.pages.at(page).emplace(1 + below(UINT8_MAX - 1));
            for (auto const byte : model.endsOf(page))
            {
                EXPECT_TRUE(readsAs(byte, before, mStream)) << page;
                fill(byte, after, mStream);
            }
        }
    }

    void check()
    {
        auto const stats = statsOf(mTag);
        std::size_t total = 0;
        for (auto const& model : mModels)
        {
            auto const pageBytes = model.memory.getPageBytes();
            std::size_t bytes = 0;
            for (std::size_t page = 0; page < kPages; ++page)
            {
                auto const expected = model.pages.at(page);
                bytes += expected ? pageBytes : 0;
                ASSERT_EQ(!model.memory.findUncommitted(std::array{ByteRange{page * pageBytes, pageBytes}}),
                    expected.has_value());
                for (auto const byte : model.endsOf(page))
                {
                    EXPECT_TRUE(!expected || stats.isAsleep || readsAs(byte, *expected, mStream)) << page;
                }
            }
            EXPECT_EQ(model.memory.getCommittedBytes(), bytes);
            total += bytes;
        }
        EXPECT_EQ(stats.gpu.liveBytes + stats.sleepingBytes, total);
    }

    DevicePool& mPool;
    std::string mTag = ownTag();
    std::mt19937 mRandom;
    CudaStream mStream;
    std::vector<Model> mModels;
};

TEST(RandomSparse, AThousandStepsAgreeWithAModelAndLeakNothing)
{
    trimPinned();
    auto const pinned = getPinnedStats().bytes;
    auto const counted = MemoryCounters::getInstance().getGpu();
    auto const before = onStandIn() ? liveObjects() : LiveObjects{};
    {
        DevicePool pool{{.limit = 20 * kPage}};
        // With --gtest_shuffle, each run takes other steps.
        SparseWalk walk{pool, GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 1U};
        constexpr int kSteps = kIsSanitized ? 200 : 1000;
        setLogLevel(LogLevel::kOFF);
        for (int step = 0; step < kSteps && !HasFailure(); ++step)
        {
            SCOPED_TRACE(step);
            walk.step();
        }
        setLogLevel(LogLevel::kWARNING);
        walk.finish();
        EXPECT_GT(walk.sleeps, kSteps / 40);
        EXPECT_GT(walk.failures, kSteps / 20);
        EXPECT_GT(walk.commits, kSteps / 20);
        EXPECT_TRUE(trimsToNothing(pool));
    }
    trimPinned();
    EXPECT_EQ(getPinnedStats().bytes, pinned);
    EXPECT_EQ(MemoryCounters::getInstance().getGpu(), counted);
    auto const after = onStandIn() ? liveObjects() : LiveObjects{};
    EXPECT_EQ(std::tie(after.pages, after.mappings, after.reservations),
        std::tie(before.pages, before.mappings, before.reservations));
}

} // namespace
} // namespace tensorhold::test
