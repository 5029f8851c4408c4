#include "io/scratchFolder.h"
#include "support/blockedStream.h"
#include "support/graph.h"
#include "support/sanitizer.h"
#include "support/standIn.h"
#include "tags/fixtures.h"

#include <sstream>
#include <thread>

namespace tensorhold::test
{
namespace
{

class Sleep : public testing::Test
{
protected:
    ~Sleep() override
    {
        trimPinned();
    }

    [[nodiscard]] Span takeFilled(std::size_t bytes, std::uint8_t byte)
    {
        return filled(takeUnder(mTag, kSleepable, mPool, bytes, mStream), byte, mStream);
    }

    std::string const mTag = ownTag();
    DevicePool mPool;
    CudaStream mStream;
};

TEST_F(Sleep, GivesTheMemoryToTheDriverAndRestoresEveryByte)
{
    auto const awake = filled(take(mPool, kLarge, mStream), 9, mStream);
    auto const others = mPool.getStats().reservedBytes;
    auto const small = takeFilled(1000, 1);
    auto const large = takeFilled(70 * kMiB + 3, 2);
    auto const before = freeOnDevice();
    auto const reserved = mPool.getStats().reservedBytes;
    auto const givenBack = sleepTag(mTag);
    EXPECT_GE(givenBack, small.bytes + large.bytes);
    EXPECT_LE(givenBack, reserved - mPool.getStats().reservedBytes);
    EXPECT_GE(freeOnDevice(), before + 70 * kMiB);
    EXPECT_LE(mPool.getStats().reservedBytes, others);
    EXPECT_EQ(mPool.getStats().liveBytes, kLarge);
    EXPECT_EQ(mPool.getStats().sleepingBytes, small.bytes + large.bytes);
    auto const stats = statsOf(mTag);
    EXPECT_TRUE(stats.isAsleep);
    EXPECT_EQ(stats.gpu.liveBytes + stats.gpu.reservedBytes, 0);
    EXPECT_EQ(stats.sleepingBytes, small.bytes + large.bytes);
    mPool.validate();

    auto const meanwhile = drain(mPool, 16 * kMiB, 3, mStream);
    EXPECT_EQ(sleepTag(mTag), 0);
    wakeTag(mTag);
    wakeTag(mTag);
    EXPECT_TRUE(holds(small, 1) && holds(large, 2) && holds(awake, 9) && allHold(meanwhile, 3));
    EXPECT_EQ(statsOf(mTag).gpu.liveBytes, small.bytes + large.bytes);
    mPool.validate();
}

TEST_F(Sleep, ALargeTagOfSmallBlocksWakesWithFewerPagesThatStillReturn)
{
    std::vector<Span> blocks;
    std::generate_n(std::back_inserter(blocks), 256, [&] { return takeUnder(mTag, kSleepable, mPool, 2 * kMiB); });
    auto const countPages = [&] { return mPool.getStats().pagesCreated - mPool.getStats().pagesReleased; };
    auto const before = countPages();
    auto const bytes = sleepTag(mTag, SleepContents::kDROP);
    wakeTag(mTag);
    EXPECT_LE(countPages(), before / 2);
    EXPECT_LE(mPool.getStats().reservedBytes, bytes);
    EXPECT_TRUE(holds(blocks.front(), 0) && holds(blocks.back(), 0));
    mPool.validate();
    freeAll(mPool, blocks);
    EXPECT_TRUE(holds(filled(take(mPool, 30 * kMiB), 1, mStream), 1));
    mPool.trim();
    mPool.validate();
    EXPECT_LE(mPool.getStats().reservedBytes, 40 * kMiB);
}

TEST_F(Sleep, DroppedContentsNeedNoPinnedMemoryAndWakeAsZeros)
{
    auto const block = takeFilled(kLarge, 1);
    auto const pinned = getPinnedStats().bytes;
    sleepTag(mTag, SleepContents::kDROP);
    EXPECT_EQ(getPinnedStats().bytes, pinned);
    wakeTag(mTag);
    EXPECT_TRUE(holds(block, 0));
}

TEST_F(Sleep, KeepsItsPinnedMemoryUntilATrim)
{
    auto const pinned = getPinnedStats().bytes;
    static_cast<void>(takeFilled(kLarge, 1));
    for (int round = 0; round < 3; ++round)
    {
        sleepTag(mTag);
        trimPinned();
        wakeTag(mTag);
        EXPECT_GT(statsOf(mTag).backupBytes, 0);
        EXPECT_EQ(getPinnedStats().bytes, pinned + statsOf(mTag).backupBytes);
    }
    trimPinned();
    EXPECT_EQ(getPinnedStats().bytes, pinned);
}

TEST_F(Sleep, WaitsForPendingWorkButAWakeDoesNot)
{
    auto const block = takeFilled(kLarge, 1);
    BlockedStream first;
    fill(block, 2, first);
    first.releaseAfter();
    sleepTag(mTag);
    auto const unrelated = take(mPool, kLarge, mStream);
    BlockedStream second;
    mPool.free(unrelated.data, second);
    wakeTag(mTag);
    EXPECT_FALSE(second.isReleased());
    EXPECT_TRUE(holds(block, 2));
}

TEST_F(Sleep, ACopyOnAnotherThreadEitherEndsFirstOrIsRefused)
{
    auto const block = takeFilled((kIsSanitized ? 12 : 48) * kMiB, 0);
    std::vector<std::uint8_t> pageable(block.bytes);
    auto const bytesOf = [&](void* data) { return TensorRef::of(data, DataType::kUINT8, bytesShape(block.bytes)); };
    auto const destination = bytesOf(block.data);
    std::uint8_t expected = 0;
    for (std::uint8_t round = 1; round <= 8; ++round)
    {
        std::memset(pageable.data(), round, pageable.size());
        auto copying = std::async(std::launch::async, [&] { copy(bytesOf(pageable.data()), destination, mStream); });
        std::this_thread::sleep_for(std::chrono::microseconds{round * round * 100});
        sleepTag(mTag);
        try
        {
            copying.get();
            expected = round;
        }
        catch (Error const& error)
        {
            EXPECT_TRUE(containsAll(error.what(), {"asleep"}));
        }
        wakeTag(mTag);
        EXPECT_TRUE(holds(block, expected)) << int{round};
    }
}

TEST_F(Sleep, WaitsForALoadOnAnotherThreadAndRefusesWithinIt)
{
    auto const block = takeFilled(kLarge, 0);
    auto const shape = bytesShape(kLarge);
    std::vector<std::uint8_t> stored(kLarge, 5);
    ScratchFolder const folder;
    saveNpy(TensorRef::of(stored.data(), DataType::kUINT8, shape), folder.path("a.npy"));
    std::future<void> sleeping;
    LoadOptions options;
    options.progress = [&](std::size_t /*done*/, std::size_t /*total*/)
    {
        EXPECT_THROW_WITH(sleepTag(mTag), Error, "in the middle of a load");
        sleeping = sleeping.valid() ? std::move(sleeping) : std::async(std::launch::async, [&] { sleepTag(mTag); });
        EXPECT_EQ(sleeping.wait_for(std::chrono::milliseconds{30}), std::future_status::timeout);
    };
    std::array const targets{LoadTarget{{"array"}, TensorRef::of(block.data, DataType::kUINT8, shape)}};
    Checkpoint{folder.path("a.npy")}.loadInto(targets, mStream, options);
    sleeping.get();
    wakeTag(mTag);
    EXPECT_TRUE(holds(block, 5));
}

TEST_F(Sleep, WaitsForASaveOnAnotherThreadAndRefusesWithinIt)
{
    ScratchFolder const folder;
    for (auto const& path : {folder.path("a.npy"), folder.path("a.safetensors")})
    {
        auto const block = takeFilled(kLarge, 5);
        auto const ref = TensorRef::of(block.data, DataType::kUINT8, bytesShape(kLarge));
        std::future<void> sleeping;
        SaveOptions options;
        options.shardBytes = 1;
        options.progress = [&](std::size_t /*done*/, std::size_t /*total*/)
        {
            EXPECT_THROW_WITH(sleepTag(mTag), Error, "in the middle of a load or a save");
            if (!sleeping.valid())
            {
                sleeping = std::async(std::launch::async, [&] { sleepTag(mTag, SleepContents::kDROP); });
            }
            EXPECT_EQ(sleeping.wait_for(std::chrono::milliseconds{30}), std::future_status::timeout);
        };
        if (path.ends_with(".npy"))
        {
            saveNpy(ref, path, mStream, options);
        }
        else
        {
            saveSafetensors(std::array{NamedTensor{"a", ref}, NamedTensor{"array", ref}}, path, mStream, options);
        }
        sleeping.get();
        wakeTag(mTag);
        std::vector<std::uint8_t> stored(kLarge);
        Checkpoint{path}.loadInto(
            std::array{LoadTarget{{"array"}, TensorRef::of(stored.data(), DataType::kUINT8, ref.shape)}}, mStream);
        EXPECT_EQ(std::ranges::count(stored, 5), kLarge);
    }
}

TEST_F(Sleep, AGraphReplaysWithItsFreedInputsAndMovedScratch)
{
    mPool.setLimit(16 * kMiB);
    auto const input = takeFilled(kSmall, 1);
    auto const output = takeFilled(kSmall, 0);
    auto const bytesOf = [](Span block) { return TensorRef::of(block.data, DataType::kUINT8, bytesShape(kSmall)); };
    mStream.synchronize();
    CapturedGraph graph{mStream};
    auto const scratch = take(mPool, 12 * kMiB, mStream);
    copy(bytesOf(input), bytesOf(scratch), mStream);
    copy(bytesOf(scratch), bytesOf(output), mStream);
    mPool.free(scratch.data, mStream);
    // At the limit this takes the scratch's pages, which the graph goes on reaching through their aliases.
    auto const last = takeUnder(mTag, {}, mPool, 12 * kMiB, mStream);
    fill(last, 7, mStream);
    graph.end();
    mPool.free(input.data, mStream);
    sleepTag(mTag);
    EXPECT_EQ(mPool.getStats().reservedBytes, 0);
    wakeTag(mTag);
    graph.launch(mStream);
    synchronize(mStream);
    EXPECT_TRUE(holds(output, 1) && holds(last, 7));
}

TEST_F(Sleep, BlocksFreedMeanwhileTakeNoMemoryAtTheWake)
{
    auto const kept = takeFilled(kSmall, 1);
    auto const freed = takeFilled(32 * kMiB, 2);
    sleepTag(mTag);
    mPool.free(freed.data, mStream);
    mPool.validate();
    mPool.setLimit(2 * kMiB);
    wakeTag(mTag);
    EXPECT_TRUE(holds(kept, 1));
    mPool.free(kept.data, mStream);
    EXPECT_TRUE(trimsToNothing(mPool));
}

TEST_F(Sleep, AWakeWaitsForAFreeOnlyIfItWouldNotFitOtherwise)
{
    auto const kept = takeFilled(kSmall, 1);
    auto const freed = takeFilled(32 * kMiB, 2);
    sleepTag(mTag);
    BlockedStream busy;
    mPool.free(freed.data, busy);
    mPool.setLimit(2 * kMiB);
    busy.releaseAfter();
    wakeTag(mTag);
    EXPECT_TRUE(holds(kept, 1));
}

TEST_F(Sleep, AWakeHarmsNoCapture)
{
    auto const block = takeFilled(kLarge, 1);
    sleepTag(mTag);
    CapturedGraph graph{mStream};
    EXPECT_THROW_WITH(wakeTag(mTag, mStream), Error, "the stream is capturing");
    wakeTag(mTag);
    fill({block.data, kMiB}, 2, mStream);
    graph.end();
    graph.launch(mStream);
    synchronize(mStream);
    EXPECT_TRUE(holds({block.data, kMiB}, 2) && holds({block.at(kMiB), kLarge - kMiB}, 1));
}

TEST_F(Sleep, AWakeWithoutRoomCanBeTriedAgain)
{
    mPool.setLimit(32 * kMiB);
    auto const block = takeFilled(20 * kMiB, 1);
    sleepTag(mTag);
    auto const other = take(mPool, 30 * kMiB, mStream);
    EXPECT_THROW_WITH(
        wakeTag(mTag), OutOfMemory, "wake: out of memory", "limit is 33554432", "Asleep: 20.00 MiB \"" + mTag);
    EXPECT_TRUE(statsOf(mTag).isAsleep);
    mPool.free(other.data, mStream);
    wakeTag(mTag);
    EXPECT_TRUE(holds(block, 1));
}

TEST_F(Sleep, WithoutPinnedMemoryItStaysAwake)
{
    auto const block = takeFilled(kLarge, 1);
    auto const limit = getPinnedLimit();
    setPinnedLimit(kKiB);
    EXPECT_THROW_WITH(sleepTag(mTag), OutOfMemory, "pinned limit");
    setPinnedLimit(limit);
    EXPECT_FALSE(statsOf(mTag).isAsleep);
    EXPECT_TRUE(holds(block, 1));
}

TEST_F(Sleep, EveryUseOfASleepingTensorThrows)
{
    BufferManager const manager;
    auto const shape = ITensor::makeShape({4, 1, 64});
    std::optional<TagScope> scope{std::in_place, mTag, kSleepable};
    ITensor::SharedPtr const tensor = manager.gpu(shape, DataType::kFLOAT);
    GrowableTensor growable{shape, shape, DataType::kFLOAT};
    InputStager stager{{{shape, DataType::kFLOAT}}, std::make_shared<CudaStream>()};
    scope.reset();
    auto const other = manager.gpu(shape, DataType::kFLOAT);
    auto const host = BufferManager::cpu(shape, DataType::kFLOAT);
    auto const ref = TensorRef::of(*tensor);
    auto const cache = BlockCache::blockFirst(ref);
    std::vector<std::int32_t> const ids{0};
    sleepTag(mTag);
    std::vector<std::function<void()>> const uses{[&] { manager.copy(*tensor, *host); },
        [&] { manager.copy(tensor->data(), *host); }, [&] { manager.setZero(*ITensor::slice(tensor, 1, 1)); },
        [&] { std::ostringstream{} << *tensor; }, [&] { static_cast<void>(bufferCast<float>(*tensor)); },
        [&] { copy(TensorRef::of(*other), ref); }, [&] { tensorhold::fill(ref, 1); },
        [&] { copyBlocks(cache, ids, BlockCache::blockFirst(TensorRef::of(*other)), ids); },
        [&] { saveNpy(ref, testing::TempDir() + "asleep.npy"); }, [&] { static_cast<void>(shareTensor(ref, nullptr)); },
        [&] { static_cast<void>(DevicePool::forDevice(0).hold(ref.data)); }, [&] { growable.resize(1); },
        [&] { static_cast<void>(ITensor::wrap(ref.data, DataType::kFLOAT, shape)); }, [&] { stager.upload(); },
        [&] { static_cast<void>(takeUnder(mTag, {}, DevicePool::forDevice(0), 1024, manager.getStream())); }};
    for (auto const& use : uses)
    {
        EXPECT_THROW_WITH(use(), Error, "asleep", mTag) << &use - uses.data();
    }
    manager.copy(*other, *host);
    wakeTag(mTag);
    manager.copy(*tensor, *host);
}

TEST_F(Sleep, RefusesAndSaysWhy)
{
    EXPECT_THROW_WITH(sleepTag("never opened"), Error, "no tag \"never opened\"");
    auto const early = takeUnder(mTag, {}, mPool, kSmall);
    EXPECT_THROW_WITH(sleepTag(mTag), Error, "not opened as sleepable");
    auto const block = takeFilled(kLarge, 1);
    EXPECT_THROW_WITH(sleepTag(mTag), Error, "64.00 KiB", "outside its arena");
    mPool.free(early.data);
    {
        auto const hold = mPool.hold(block.data);
        EXPECT_THROW_WITH(sleepTag(mTag), Error, "4.00 MiB", "has a hold");
    }
    auto const ticket = shareTensor(TensorRef::of(block.data, DataType::kUINT8, bytesShape(1)), nullptr, {true});
    EXPECT_THROW_WITH(sleepTag(mTag), Error, "shared with another process");
    revokeTicket(ticket);
    {
        TagScope const scope{mTag};
        auto const direct = BufferManager::gpuSync(100);
        EXPECT_THROW_WITH(sleepTag(mTag), Error, "100 B", "not from a DevicePool");
    }
    CapturedGraph graph{mStream};
    EXPECT_THROW_WITH(sleepTag(mTag), Error, "being captured");
    graph.end();
    EXPECT_TRUE(holds(block, 1));
    sleepTag(mTag);
    wakeTag(mTag);
}

TEST_F(Sleep, AHoldOnTheAddressKeepsAFreedBlockThroughIt)
{
    auto const block = takeFilled(kLarge, 1);
    auto const hold = mPool.hold(block.data, HoldOn::kADDRESS);
    mPool.free(block.data, mStream);
    sleepTag(mTag);
    EXPECT_EQ(mPool.getStats().reservedBytes, 0);
    wakeTag(mTag);
    auto const next = takeFilled(kLarge, 2);
    synchronize(mStream);
    EXPECT_TRUE(holds(block, 1) && holds(next, 2));
}

TEST_F(Sleep, CoversEveryDeviceAndPeerAccess)
{
    SKIP_UNLESS_DEVICES(2);
    DevicePool second{{.device = 1}};
    auto const here = takeFilled(kLarge, 1);
    auto const there = takeUnder(mTag, {}, second, kLarge);
    sleepTag(mTag);
    EXPECT_EQ(second.getStats().reservedBytes, 0);
    second.enablePeerAccess(0);
    wakeTag(mTag);
    EXPECT_TRUE(holds(here, 1) && holds(filled(there, 2, mStream), 2));
}

TEST_F(Sleep, OutlastsAPool)
{
    {
        DevicePool shortLived;
        static_cast<void>(takeUnder(mTag, kSleepable, shortLived, kLarge));
        sleepTag(mTag);
    }
    wakeTag(mTag);
    EXPECT_FALSE(statsOf(mTag).isAsleep);
}

TEST_F(Sleep, LosesNothingWhicheverDriverCallFails)
{
    SKIP_UNLESS_STAND_IN("it injects faults");
    setLogLevel(LogLevel::kOFF);
    std::vector const blocks{takeFilled(kSmall, 1), takeFilled(kMiB + kSmall, 1)};
    for (bool const isSticky : {false, true})
    {
        auto const faults = failEachCallInTurn(
            [&](InjectedFault& fault)
            {
                if (isSticky)
                {
                    fault.makeSticky();
                }
                detail::logFailure([&] { sleepTag(mTag); });
                detail::logFailure([&] { wakeTag(mTag); });
                fault.disarm();
                require(cuCtxSynchronize());
                mPool.validate();
                wakeTag(mTag);
                EXPECT_TRUE(allHold(blocks, 1)) << fault.function();
            });
        EXPECT_GT(faults, 30);
    }
    setLogLevel(LogLevel::kWARNING);
    freeAll(mPool, blocks);
    EXPECT_TRUE(trimsToNothing(mPool));
}

} // namespace
} // namespace tensorhold::test
