// What a sleep keeps: packed without loss, and saved again only where it has changed.

#include "support/graph.h"
#include "support/standIn.h"
#include "tags/contents.h"

namespace tensorhold::test
{
namespace
{

class Backups : public testing::Test
{
protected:
    ~Backups() override
    {
        trimPinned();
    }

    [[nodiscard]] Span upload(Bytes const& contents)
    {
        auto const block = takeUnder(mTag, kSleepable, mPool, contents.size(), mStream);
        mStream.synchronize();
        writeDevice(block.data, contents);
        return block;
    }

    void sleepAndWake() const
    {
        sleepTag(mTag);
        wakeTag(mTag);
    }

    //! The backup's bytes over `bytes`, without the 132 KiB that any backup has.
    [[nodiscard]] double getRatio(std::size_t bytes) const
    {
        return static_cast<double>(statsOf(mTag).backupBytes - 132 * kKiB) / static_cast<double>(bytes);
    }

    std::string const mTag = ownTag();
    std::mt19937 mRandom{1};
    DevicePool mPool;
    CudaStream mStream;
};

TEST_F(Backups, PackEachTypeOfFloatAndZerosButNotNoise)
{
    auto const expectRatio = [&](Bytes const& contents, double least, double most)
    {
        auto const block = upload(contents);
        sleepAndWake();
        EXPECT_TRUE(has(block, contents));
        EXPECT_GE(getRatio(block.bytes), least);
        EXPECT_LE(getRatio(block.bytes), most);
        mPool.free(block.data, mStream);
        trimPinned();
        EXPECT_EQ(statsOf(mTag).backupBytes, 0);
    };
    for (auto const type : kFloatTypes)
    {
        SCOPED_TRACE(type.name);
        expectRatio(gaussian(2 * kMiB, type, mRandom), type.mostPacked - 0.05, type.mostPacked);
    }
    expectRatio(Bytes(2 * kMiB), 0, 0.01);
    expectRatio(noise(2 * kMiB, mRandom), 1, 1.01);
}

// Among weights, so that they go through each form's fields and escapes.
TEST_F(Backups, KeepEveryPatternOfSixteenBits)
{
    for (auto const type : kFloatTypes)
    {
        constexpr std::size_t kSpacing = 66; // So the patterns fall on both halves of a word.
        auto contents = gaussian(kSpacing << 16, type, mRandom);
        for (std::size_t pattern = 0; pattern < 1 << 16; ++pattern)
        {
            std::memcpy(&contents[pattern * kSpacing], &pattern, 2);
        }
        auto const block = upload(contents);
        sleepAndWake();
        EXPECT_LT(getRatio(block.bytes), 0.97) << type.name;
        EXPECT_TRUE(has(block, contents)) << type.name;
        mPool.free(block.data, mStream);
        trimPinned();
    }
}

TEST_F(Backups, KeepMixedTypesOfOddSizesWhileBlocksComeAndGo)
{
    std::vector<std::pair<Span, Bytes>> live;
    for (int round = 0; round < 6; ++round)
    {
        for (int added = 0; added < 3; ++added)
        {
            auto const bytes = 1 + mRandom() % (3 * kMiB / 2);
            auto const kind = mRandom() % (kFloatTypes.size() + 2);
            auto contents = kind < kFloatTypes.size() ? gaussian(bytes, kFloatTypes[kind], mRandom)
                : kind == kFloatTypes.size()          ? noise(bytes, mRandom)
                                                      : Bytes(bytes, round);
            auto const block = upload(contents);
            live.emplace_back(block, std::move(contents));
        }
        sleepTag(mTag);
        for (int freed = 0; freed < 2; ++freed)
        {
            std::swap(live[mRandom() % live.size()], live.back());
            mPool.free(live.back().first.data, mStream);
            live.pop_back();
        }
        wakeTag(mTag);
        for (auto const& [block, contents] : live)
        {
            ASSERT_TRUE(has(block, contents)) << round;
        }
    }
}

TEST_F(Backups, NoticeAChangeAfterManyUnchangedPiecesAndBeforeThem)
{
    std::vector<std::pair<Span, Bytes>> pieces;
    std::vector<Span> gaps;
    for (int count = 0; count < 40; ++count)
    {
        auto contents = gaussian(256 * kKiB, kBf16, mRandom);
        pieces.emplace_back(upload(contents), contents);
        gaps.push_back(upload(Bytes(kKiB)));
    }
    freeAll(mPool, gaps);
    for (auto const changed : {20, 0})
    {
        sleepAndWake();
        auto& [block, contents] = pieces[changed];
        ++contents.back();
        writeDevice(block.data, contents);
    }
    sleepAndWake();
    EXPECT_TRUE(std::ranges::all_of(pieces, [](auto const& piece) { return has(piece.first, piece.second); }));
}

TEST_F(Backups, NoticeOneFlippedBitAnywhere)
{
    // Its last tile is short, and its last block of the kernel has fewer tiles.
    auto contents = gaussian(288 * kKiB + 256, kBf16, mRandom);
    auto const block = upload(contents);
    sleepAndWake();
    for (std::size_t step = 0; step < 40; ++step)
    {
        auto const offset = step < 2 ? step * (contents.size() - 1) : mRandom() % contents.size();
        contents[offset] ^= 1 << step % 8;
        writeDevice(static_cast<std::byte*>(block.data) + offset, {&contents[offset], 1});
        sleepAndWake();
        ASSERT_TRUE(has(block, contents)) << offset;
    }
}

TEST_F(Backups, NoticeTwoRowsExchanged)
{
    auto contents = gaussian(kMiB / 2, kBf16, mRandom);
    auto const block = upload(contents);
    sleepAndWake();
    // The factors of a product, two products, two threads' quads, one thread's, two tiles and two blocks' tiles.
    for (std::ptrdiff_t const row : {4, 8, 16, 4 << 10, 32 << 10, 128 << 10})
    {
        std::swap_ranges(contents.begin(), contents.begin() + row, contents.begin() + row);
        writeDevice(block.data, contents);
        sleepAndWake();
        ASSERT_TRUE(has(block, contents)) << row;
    }
}

TEST_F(Backups, NoticeAGraphsWriteAndANewBlockAtTheSameAddress)
{
    auto contents = gaussian(kMiB / 2, kBf16, mRandom);
    auto const block = upload(contents);
    {
        CapturedGraph graph{mStream};
        fill({block.data, 1}, contents[0] + 1, mStream);
        graph.end();
        sleepAndWake();
        graph.launch(mStream);
        sleepAndWake();
    }
    ++contents[0];
    EXPECT_TRUE(has(block, contents));

    mPool.free(block.data, mStream);
    contents = gaussian(contents.size(), kBf16, mRandom);
    ASSERT_EQ(upload(contents).data, block.data);
    sleepAndWake();
    EXPECT_TRUE(has(block, contents));
}

TEST_F(Backups, SendOnlyThePiecesThatHaveChanged)
{
    SKIP_UNLESS_STAND_IN("it counts transfers");
    // Small and large blocks lie apart, and so in different pieces.
    auto const first = upload(gaussian(kMiB / 2, kBf16, mRandom));
    auto const second = upload(gaussian(2 * kMiB, kBf16, mRandom));
    auto const countTransfers = [&]
    {
        auto const before = callCount("cuMemcpyAsync");
        sleepTag(mTag);
        auto const count = callCount("cuMemcpyAsync") - before;
        wakeTag(mTag);
        return count - 1; // One is the key's.
    };
    EXPECT_EQ(countTransfers(), 2);
    EXPECT_EQ(countTransfers(), 0);
    filled(first, 1, mStream);
    EXPECT_EQ(countTransfers(), 1);
    filled(second, 2, mStream);
    EXPECT_EQ(countTransfers(), 1);
    trimPinned();
    EXPECT_EQ(countTransfers(), 2);
    EXPECT_TRUE(holds(first, 1) && holds(second, 2));
}

TEST_F(Backups, GiveWayToThePinnedLimitOnlyWhileTheirTagIsAwake)
{
    auto const contents = noise(kMiB, mRandom);
    auto const block = upload(contents);
    auto const limit = getPinnedLimit();
    trimPinned();
    setPinnedLimit(getPinnedStats().bytes + 3 * kMiB / 2);
    sleepTag(mTag);
    EXPECT_THROW_WITH(static_cast<void>(BufferManager::pinned(kMiB)), OutOfMemory, "pinned limit");
    wakeTag(mTag);
    EXPECT_GT(statsOf(mTag).backupBytes, kMiB);
    EXPECT_NO_THROW(static_cast<void>(BufferManager::pinned(kMiB)));
    EXPECT_EQ(statsOf(mTag).backupBytes, 0);
    setPinnedLimit(limit);
    EXPECT_TRUE(has(block, contents));
}

TEST_F(Backups, EndWhenTheContentsAreDropped)
{
    auto const block = upload(gaussian(kMiB, kBf16, mRandom));
    sleepAndWake();
    sleepTag(mTag, SleepContents::kDROP);
    EXPECT_EQ(statsOf(mTag).backupBytes, 0);
    wakeTag(mTag);
    sleepAndWake();
    EXPECT_TRUE(holds(block, 0));
}

TEST_F(Backups, EndWithTheirPoolAtTheNextSleep)
{
    {
        DevicePool shortLived;
        static_cast<void>(takeUnder(mTag, kSleepable, shortLived, kMiB));
        sleepAndWake();
    }
    sleepAndWake();
    EXPECT_EQ(statsOf(mTag).backupBytes, 0);
}

TEST_F(Backups, NeedNoMorePinnedMemoryForALaterSleepThanForAFirst)
{
    auto const block = upload(gaussian(kMiB, kBf16, mRandom));
    auto const limit = getPinnedLimit();
    trimPinned();
    setPinnedLimit(getPinnedStats().bytes + 5 * kMiB / 4);
    sleepAndWake();
    auto const contents = noise(kMiB, mRandom);
    writeDevice(block.data, contents);
    EXPECT_NO_THROW(sleepAndWake());
    setPinnedLimit(limit);
    EXPECT_TRUE(has(block, contents));
}

TEST_F(Backups, WorkOnAFullCard)
{
    std::optional<AlteredDevice> small;
    if (onStandIn())
    {
        common::setDevice(small.emplace(DeviceTraits{.freeBytes = 16 * kMiB}).device());
    }
    {
        DevicePool pool;
        DevicePool filler;
        auto contents = gaussian(2 * kMiB, kBf16, mRandom);
        auto const block = takeUnder(mTag, kSleepable, pool, contents.size());
        writeDevice(block.data, contents);
        auto const leaveRoomFor = [&](std::size_t bytes)
        {
            auto const room = take(filler, bytes);
            for (auto size = 16 * kGiB; size >= 2 * kMiB;)
            {
                try
                {
                    static_cast<void>(take(filler, size));
                }
                catch (OutOfMemory const&)
                {
                    size /= 2;
                }
            }
            filler.free(room.data);
            filler.trim();
        };
        sleepTag(mTag);
        leaveRoomFor(2 * kMiB);
        wakeTag(mTag);
        EXPECT_TRUE(has(block, contents));
        sleepAndWake();
        EXPECT_LT(getRatio(block.bytes), kBf16.mostPacked);
        ++contents.back();
        writeDevice(block.data, contents);
        sleepAndWake();
        EXPECT_TRUE(has(block, contents));
    }
    common::setDevice(0);
}

TEST_F(Backups, LoseAndLeakNothingWhicheverDriverCallFails)
{
    SKIP_UNLESS_STAND_IN("it injects faults");
    setLogLevel(LogLevel::kOFF);
    auto contents = gaussian(256 * kKiB, kBf16, mRandom);
    auto const block = upload(contents);
    sleepAndWake();
    auto const faults = failEachCallInTurn(
        [&](InjectedFault& fault)
        {
            fault.disarm();
            trimPinned();
            auto const before = liveObjects();
            sleepAndWake();
            ++contents[mRandom() % contents.size()];
            writeDevice(block.data, contents);
            fault.arm();
            detail::logFailure([&] { sleepTag(mTag); });
            detail::logFailure([&] { wakeTag(mTag); });
            fault.disarm();
            wakeTag(mTag);
            EXPECT_TRUE(has(block, contents)) << fault.function();
            trimPinned();
            EXPECT_EQ(statsOf(mTag).backupBytes, 0) << fault.function();
            EXPECT_TRUE(fault.hitRelease() || liveObjects() == before) << fault.function() << liveObjects() << before;
        });
    setLogLevel(LogLevel::kWARNING);
    EXPECT_GT(faults, 60);
}

} // namespace
} // namespace tensorhold::test
