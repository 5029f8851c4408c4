// A wake that returns while its transfers still run.

#include "support/blockedStream.h"
#include "support/standIn.h"
#include "tags/contents.h"
#include "tags/sparseFixtures.h"

namespace tensorhold::test
{
namespace
{

class QueuedWake : public testing::Test
{
protected:
    QueuedWake()
    {
        TagScope const scope{mTag, kSleepable};
        mSmall = filled(take(mPool, kSmall, mStream), 1, mStream);
        mLarge = take(mPool, mContents.size(), mStream);
        mStream.synchronize();
        writeDevice(mLarge.data, mContents);
    }

    ~QueuedWake() override
    {
        trimPinned();
    }

    //! Wakes on mStream, with all the transfers after the first run's held up behind `gate`.
    void wakeBehind(BlockedStream const& gate)
    {
        CudaEvent const opened;
        gate.stream().record(opened);
        auto const holdUp = [&](std::size_t /*done*/, std::size_t /*total*/)
        {
            CUcontext context{};
            require(cuCtxGetCurrent(&context));
            require(cuCtxWaitEvent(context, opened.get()));
        };
        wakeTag(mTag, mStream, {holdUp});
        EXPECT_FALSE(gate.isReleased());
        EXPECT_FALSE(statsOf(mTag).isAsleep);
    }

    //! Reads with the driver alone, which knows nothing of the wake.
    [[nodiscard]] bool arrivesOn(StreamRef stream) const
    {
        Bytes found(mContents.size());
        require(cuMemcpyAsync(devicePointer(found.data()), devicePointer(mLarge.data), found.size(), stream.get()));
        synchronize(stream);
        return found == mContents;
    }

    std::string const mTag = ownTag();
    std::mt19937 mRandom{1};
    Bytes const mContents = gaussian(8 * kMiB, kBf16, mRandom);
    DevicePool mPool;
    CudaStream mStream;
    Span mSmall{};
    Span mLarge{};
};

TEST_F(QueuedWake, MakesItsStreamWaitAndALaterCallersToo)
{
    CudaStream const later;
    for (auto const* const reader : {&std::as_const(mStream), &later})
    {
        sleepTag(mTag);
        wakeTag(mTag, mStream);
        if (reader == &later)
        {
            wakeTag(mTag, later);
        }
        EXPECT_TRUE(arrivesOn(*reader));
    }
}

TEST_F(QueuedWake, ReturnsBeforeTheTransfersAndOurOwnCallsWaitForThem)
{
    std::vector<std::function<void()>> const calls{[&] { checkAwake("launching", mLarge.data); },
        [&] { wakeTag(mTag); }, [&] { sleepTag(mTag); }, [] { trimPinned(); }};
    for (auto const& call : calls)
    {
        sleepTag(mTag);
        BlockedStream gate;
        wakeBehind(gate);
        gate.releaseAfter();
        call();
        EXPECT_TRUE(gate.isReleased()) << &call - calls.data();
        wakeTag(mTag);
        EXPECT_TRUE(has(mLarge, mContents) && holds(mSmall, 1));
    }
    EXPECT_EQ(statsOf(mTag).backupBytes, 0);
    EXPECT_FALSE(detail::isAnyTagAsleep());
}

TEST_F(QueuedWake, MemoryThatIsFreedMeanwhileIsNotReusedUnderTheTransfers)
{
    auto const kept = takeUnder(mTag, {}, mPool, kLarge, mStream);
    auto hold = mPool.hold(kept.data, HoldOn::kADDRESS);
    mPool.free(kept.data, mStream);
    sleepTag(mTag);
    CudaStream const other;
    BlockedStream gate;
    wakeBehind(gate);
    hold.reset();
    mPool.free(mLarge.data, other);
    auto const next = takeUnder(mTag, {}, mPool, kLarge, other);
    EXPECT_EQ(mPool.getStats().heldBytes, mLarge.bytes + kLarge);
    gate.release();
    mPool.free(next.data, other);
    mPool.free(mSmall.data, other);
    EXPECT_TRUE(trimsToNothing(mPool));
}

TEST_F(QueuedWake, APoolsEndWaitsForIt)
{
    std::optional<DevicePool> shortLived{std::in_place};
    static_cast<void>(takeUnder(mTag, {}, *shortLived, kLarge));
    sleepTag(mTag);
    BlockedStream gate;
    wakeBehind(gate);
    gate.releaseAfter();
    shortLived.reset();
    EXPECT_TRUE(gate.isReleased());
}

TEST_F(QueuedWake, KeepsItsBackupForTheNextSleepAndLeavesNoStaging)
{
    SKIP_UNLESS_STAND_IN("it counts transfers and pages");
    sleepTag(mTag);
    wakeTag(mTag);
    auto const pageBytes = liveObjects().pageBytes;
    sleepTag(mTag);
    wakeTag(mTag, mStream);
    auto const before = callCount("cuMemcpyAsync");
    sleepTag(mTag);
    EXPECT_EQ(callCount("cuMemcpyAsync") - before, 2) << "the key's and the short piece's";
    wakeTag(mTag, mStream);
    mPool.trim();
    EXPECT_EQ(liveObjects().pageBytes, pageBytes);
    EXPECT_GT(statsOf(mTag).backupBytes, 0);
}

TEST_F(QueuedWake, DroppedContentsAreZerosAndTheNextSleepKeepsNewOnes)
{
    sleepTag(mTag, SleepContents::kDROP);
    wakeTag(mTag, mStream);
    EXPECT_TRUE(readsAs(mLarge, 0, mStream));
    writeDevice(mLarge.data, mContents);
    sleepTag(mTag);
    wakeTag(mTag, mStream);
    EXPECT_TRUE(arrivesOn(mStream));
}

TEST_F(QueuedWake, LosesNothingWhicheverDriverCallFails)
{
    SKIP_UNLESS_STAND_IN("it injects faults");
    setLogLevel(LogLevel::kOFF);
    mPool.free(mLarge.data, mStream);
    auto const block = filled(takeUnder(mTag, {}, mPool, 256 * kKiB, mStream), 2, mStream);
    auto const faults = failEachCallInTurn(
        [&](InjectedFault& fault)
        {
            fault.disarm();
            sleepTag(mTag);
            fault.arm();
            detail::logFailure([&] { wakeTag(mTag, mStream); });
            detail::logFailure([&] { checkAwake("launching", block.data); });
            fault.disarm();
            wakeTag(mTag, mStream);
            EXPECT_TRUE(readsAs(block, 2, mStream) && readsAs(mSmall, 1, mStream)) << fault.function();
            mPool.validate();
        });
    setLogLevel(LogLevel::kWARNING);
    EXPECT_GT(faults, 50);
}

} // namespace
} // namespace tensorhold::test
