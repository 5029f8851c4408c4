// A swap, and what it shares with a sleep and a wake: progress, cancelling, and several tags at once.

#include "support/blockedStream.h"
#include "support/sanitizer.h"
#include "support/standIn.h"
#include "tags/contents.h"

#include <future>
#include <latch>

namespace tensorhold::test
{
namespace
{

//! Two tags of which the second sleeps. Their blocks lie in several pieces and runs.
class Swap : public testing::Test
{
protected:
    struct Model
    {
        std::string tag;
        std::vector<std::pair<Span, Bytes>> blocks{};
    };

    ~Swap() override
    {
        trimPinned();
    }

    void change(Model& model)
    {
        for (auto& [block, contents] : model.blocks)
        {
            contents = gaussian(block.bytes, kBf16, mRandom);
            writeDevice(block.data, contents);
        }
    }

    //! A sparse tensor's pages are runs of their own, so little memory gives many steps.
    void load(Model& model, DevicePool& pool, std::size_t runs, std::size_t blockBytes = kMiB / 2)
    {
        TagScope const scope{model.tag, kSleepable};
        for (std::size_t run = 1; run < runs; ++run)
        {
            auto const& memory = mMemories.emplace_back(2 * kMiB, pool);
            memory.commit(std::array{ByteRange{0, 2 * kMiB}});
            model.blocks.emplace_back(Span{memory.data(), 2 * kMiB}, Bytes{});
        }
        model.blocks.emplace_back(take(pool, blockBytes), Bytes{});
        require(cuCtxSynchronize());
        change(model);
    }

    void loadBoth(std::size_t firstRuns, std::size_t secondRuns)
    {
        load(mSecond, mPool, secondRuns);
        sleepTag(mSecond.tag);
        load(mFirst, mPool, firstRuns);
        mPool.setLimit(std::max(firstRuns, secondRuns) * 2 * kMiB);
    }

    [[nodiscard]] static bool isAwakeAndIntact(Model const& model)
    {
        return !statsOf(model.tag).isAsleep
            && std::ranges::all_of(model.blocks, [](auto const& block) { return has(block.first, block.second); });
    }

    std::mt19937 mRandom{1};
    DevicePool mPool;
    std::vector<SparseMemory> mMemories;
    Model mFirst{ownTag("First")};
    Model mSecond{ownTag("Second")};
};

TEST_F(Swap, HandsThePagesOverUnderALimitThatFitsOne)
{
    loadBoth(4, 4);
    auto const before = mPool.getStats();
    for (int round = 0; round < 4; ++round)
    {
        if (round < 2)
        {
            change(mFirst);
        }
        swapTags(mFirst.tag, mSecond.tag);
        EXPECT_TRUE(statsOf(mFirst.tag).isAsleep);
        EXPECT_EQ(statsOf(mFirst.tag).gpu.reservedBytes, 0);
        ASSERT_TRUE(isAwakeAndIntact(mSecond)) << round;
        mPool.validate();
        std::swap(mFirst, mSecond);
    }
    EXPECT_EQ(mPool.getStats().pagesCreated, before.pagesCreated);
    EXPECT_EQ(mPool.getStats().pagesReleased, before.pagesReleased);
}

TEST_F(Swap, ExchangesPagesOfOtherSizesAndGivesBackWhatIsLeft)
{
    load(mSecond, mPool, 1, 40 * kMiB);
    auto const larger = sleepTag(mSecond.tag);
    load(mFirst, mPool, 3);
    mPool.setLimit(larger);
    swapTags(mFirst.tag, mSecond.tag);
    EXPECT_TRUE(isAwakeAndIntact(mSecond));
    swapTags(mSecond.tag, mFirst.tag);
    EXPECT_TRUE(isAwakeAndIntact(mFirst));
    EXPECT_EQ(mPool.getStats().reservedBytes, 6 * kMiB);
}

TEST_F(Swap, WorksBetweenTwoPoolsOnACardWithRoomForOne)
{
    SKIP_UNLESS_STAND_IN("it shrinks the device");
    AlteredDevice const small{{.freeBytes = 8 * kMiB}};
    common::setDevice(small.device());
    {
        DevicePool first;
        DevicePool second;
        load(mSecond, second, 4);
        sleepTag(mSecond.tag);
        load(mFirst, first, 4);
        swapTags(mFirst.tag, mSecond.tag);
        EXPECT_TRUE(isAwakeAndIntact(mSecond));
        swapTags(mSecond.tag, mFirst.tag);
        EXPECT_TRUE(isAwakeAndIntact(mFirst));
        mMemories.clear();
    }
    common::setDevice(0);
}

TEST_F(Swap, ASleepOnAFullCardPacksInThePagesThatItHasEmptied)
{
    SKIP_UNLESS_STAND_IN("it shrinks the device");
    AlteredDevice const small{{.freeBytes = 48 * kMiB}};
    common::setDevice(small.device());
    {
        DevicePool pool;
        load(mFirst, pool, 24);
        ASSERT_EQ(freeOnDevice(), 0);
        sleepTag(mFirst.tag);
        EXPECT_LT(statsOf(mFirst.tag).backupBytes, 42 * kMiB);
        wakeTag(mFirst.tag);
        EXPECT_TRUE(isAwakeAndIntact(mFirst));
        mMemories.clear();
    }
    common::setDevice(0);
}

TEST_F(Swap, DoesOnlyWhatIsLeftToDo)
{
    loadBoth(1, 1);
    mPool.setLimit(PoolOptions::kNoLimit);
    swapTags(mSecond.tag, mFirst.tag);
    EXPECT_TRUE(isAwakeAndIntact(mFirst) && statsOf(mSecond.tag).isAsleep);
    sleepTag(mFirst.tag);
    swapTags(mFirst.tag, mSecond.tag);
    wakeTag(mFirst.tag);
    swapTags(mFirst.tag, mSecond.tag);
    EXPECT_TRUE(isAwakeAndIntact(mSecond) && statsOf(mFirst.tag).isAsleep);
    EXPECT_THROW_WITH(swapTags(mSecond.tag, mSecond.tag), Error, "cannot both sleep and wake");
    EXPECT_THROW_WITH(swapTags(mSecond.tag, "never opened"), Error, "no tag");
    EXPECT_TRUE(isAwakeAndIntact(mSecond));
}

TEST_F(Swap, RefusesATagThatWouldNotFitBeforeItMovesAnything)
{
    loadBoth(2, 3);
    mPool.setLimit(4 * kMiB);
    EXPECT_THROW_WITH(swapTags(mFirst.tag, mSecond.tag), OutOfMemory, mFirst.tag + "\" is awake",
        mSecond.tag + "\" is asleep", "limit is 4194304");
    EXPECT_TRUE(isAwakeAndIntact(mFirst));
    EXPECT_EQ(statsOf(mFirst.tag).backupBytes, 0);
}

TEST_F(Swap, GoesBackWhenPinnedMemoryRunsOutHalfWay)
{
    loadBoth(8, 8);
    auto const limit = getPinnedLimit();
    trimPinned();
    setPinnedLimit(getPinnedStats().bytes + 7 * kMiB);
    EXPECT_THROW_WITH(swapTags(mFirst.tag, mSecond.tag), OutOfMemory, mFirst.tag + "\" is awake", "pinned limit");
    setPinnedLimit(limit);
    EXPECT_GT(mPool.getStats().pagesReleased, 8) << "pages had been handed over";
    EXPECT_TRUE(isAwakeAndIntact(mFirst));
    swapTags(mFirst.tag, mSecond.tag);
    EXPECT_TRUE(isAwakeAndIntact(mSecond));
}

TEST_F(Swap, ATagThatCannotGetItsPagesBackSaysSoAndGoesOnFromThere)
{
    loadBoth(8, 4);
    auto const limit = getPinnedLimit();
    trimPinned();
    setPinnedLimit(getPinnedStats().bytes + 7 * kMiB);
    TransferOptions const lowerTheLimit{[&](std::size_t /*done*/, std::size_t /*total*/) { mPool.setLimit(8 * kMiB); }};
    EXPECT_THROW_WITH(swapTags(mFirst.tag, mSecond.tag, lowerTheLimit), Error, mFirst.tag + "\" is asleep",
        "could not get its pages back", "pinned limit");
    setPinnedLimit(limit);
    EXPECT_GT(statsOf(mFirst.tag).gpu.reservedBytes, 0);
    mPool.validate();
    swapTags(mFirst.tag, mSecond.tag);
    EXPECT_TRUE(isAwakeAndIntact(mSecond));
    EXPECT_EQ(statsOf(mFirst.tag).gpu.reservedBytes, 0);

    EXPECT_THROW_WITH(swapTags(mSecond.tag, mFirst.tag), OutOfMemory, mSecond.tag + "\" is awake");
    mPool.setLimit(16 * kMiB);
    swapTags(mSecond.tag, mFirst.tag);
    EXPECT_TRUE(isAwakeAndIntact(mFirst));
}

TEST_F(Swap, IsRefusedUnderALimitThatNeitherFits)
{
    loadBoth(2, 2);
    mPool.setLimit(2 * kMiB);
    EXPECT_THROW_WITH(swapTags(mFirst.tag, mSecond.tag), OutOfMemory, mFirst.tag + "\" is awake");
    EXPECT_TRUE(isAwakeAndIntact(mFirst));
}

TEST_F(Swap, NeedsNoNewStreamOnAFullCard)
{
    SKIP_UNLESS_STAND_IN("it injects a fault");
    loadBoth(2, 2);
    for (std::size_t nth = 1; nth <= 4; ++nth)
    {
        InjectedFault const fault{nth, "cuStreamCreateWithPriority", CUDA_ERROR_OUT_OF_MEMORY};
        change(mFirst);
        swapTags(mFirst.tag, mSecond.tag);
        EXPECT_TRUE(fault.fired() && isAwakeAndIntact(mSecond));
        std::swap(mFirst, mSecond);
    }
}

TEST_F(Swap, ReportsProgressAndIsUndoneByWhatTheCallbackThrows)
{
    loadBoth(3, 2);
    TransferOptions options;
    options.progress = [&](std::size_t done, std::size_t total)
    {
        EXPECT_EQ(total, 10 * kMiB);
        EXPECT_THROW_WITH(wakeTag(mFirst.tag), Error, "in the middle of a sleep or a wake");
        if (done == total)
        {
            throw std::logic_error{"enough"};
        }
    };
    EXPECT_THROW(swapTags(mFirst.tag, mSecond.tag, options), std::logic_error);
    EXPECT_TRUE(isAwakeAndIntact(mFirst) && statsOf(mSecond.tag).isAsleep);

    std::stop_source stop;
    stop.request_stop();
    options = {.stop = stop.get_token()};
    EXPECT_THROW_WITH(swapTags(mFirst.tag, mSecond.tag, options), Cancelled, mFirst.tag + "\" is awake");
    EXPECT_THROW(sleepTag(mFirst.tag, SleepContents::kDROP, options), Cancelled);
    EXPECT_TRUE(isAwakeAndIntact(mFirst));
    sleepTag(mFirst.tag);
    EXPECT_THROW(wakeTag(mSecond.tag, options), Cancelled);
    EXPECT_EQ(mPool.getStats().reservedBytes, 0);
    wakeTag(mSecond.tag);
    EXPECT_TRUE(isAwakeAndIntact(mSecond));
}

TEST_F(Swap, OneTagSleepsWhileAnotherThreadWakesAnother)
{
    loadBoth(2, 2);
    mPool.setLimit(PoolOptions::kNoLimit);
    std::array<std::promise<void>, 2> begun;
    // Each call waits in its first report until the other has come to its own.
    auto const meeting = [&](int own)
    {
        return TransferOptions{[&, own, other = begun[1 - own].get_future().share(), isFirst = true](auto, auto) mutable
            {
                if (std::exchange(isFirst, false))
                {
                    begun[own].set_value();
                    EXPECT_EQ(other.wait_for(std::chrono::seconds{20}), std::future_status::ready);
                }
            }};
    };
    auto waking = std::async(std::launch::async, [&, options = meeting(1)] { wakeTag(mSecond.tag, options); });
    sleepTag(mFirst.tag, SleepContents::kKEEP, meeting(0));
    waking.get();
    wakeTag(mFirst.tag);
    EXPECT_TRUE(isAwakeAndIntact(mFirst) && isAwakeAndIntact(mSecond));
}

TEST_F(Swap, LosesAndLeaksNothingWhicheverDriverCallFails)
{
    SKIP_UNLESS_STAND_IN("it injects faults");
    setLogLevel(LogLevel::kOFF);
    // Small and large blocks have pages apart. A large one would take minutes under a sanitizer.
    for (auto* const model : {&mSecond, &mFirst})
    {
        load(*model, mPool, 1, 4 * kKiB);
        load(*model, mPool, 1, kIsSanitized ? kKiB : kMiB + 4 * kKiB);
        std::ranges::for_each(model->blocks,
            [](auto& block)
            {
                std::ranges::fill(block.second, 3);
                writeDevice(block.first.data, block.second);
            });
        mPool.setLimit(sleepTag(model->tag));
    }
    wakeTag(mFirst.tag);
    for (bool const isSticky : {false, true})
    {
        auto const faults = failEachCallInTurn(
            [&](InjectedFault& fault)
            {
                fault.disarm();
                trimPinned();
                auto const before = liveObjects();
                for (auto& [block, contents] : mFirst.blocks)
                {
                    ++contents.front();
                    writeDevice(block.data, {contents.data(), 1});
                }
                if (isSticky)
                {
                    fault.makeSticky();
                }
                fault.arm();
                try
                {
                    swapTags(mFirst.tag, mSecond.tag);
                }
                catch (Error const& error)
                {
                    auto const* const state = statsOf(mFirst.tag).isAsleep ? "\" is asleep" : "\" is awake";
                    EXPECT_TRUE(containsAll(error.what(), {mFirst.tag + state, mSecond.tag + "\" is asleep"}));
                    EXPECT_TRUE(isSticky || !statsOf(mFirst.tag).isAsleep) << fault.function();
                }
                fault.disarm();
                require(cuCtxSynchronize());
                mPool.validate();
                // Under the limit, each can come back only once the other has given up what a failure left it.
                mPool.setLimit(2 * mPool.getLimit());
                swapTags(mFirst.tag, mSecond.tag);
                mPool.setLimit(mPool.getLimit() / 2);
                EXPECT_TRUE(isAwakeAndIntact(mSecond)) << fault.function();
                swapTags(mSecond.tag, mFirst.tag);
                EXPECT_TRUE(isAwakeAndIntact(mFirst)) << fault.function();
                trimPinned();
                auto const after = liveObjects();
                EXPECT_TRUE(isSticky || fault.hitRelease()
                    || (after.pageBytes == before.pageBytes && after.mappings == before.mappings
                        && after.streams == before.streams && after.reservations == before.reservations))
                    << fault.function() << after << before;
            });
        EXPECT_GT(faults, kIsSanitized ? 50 : 100);
    }
    setLogLevel(LogLevel::kWARNING);
}

} // namespace
} // namespace tensorhold::test
