// Copies of pageable memory that are large enough to be staged, and memory that its owner pins.

#include "copy/region.h"
#include "support/blockedStream.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tensorhold/core/threads.h"
#include "tensorhold/memory/memoryPool.h"
#include "tensorhold/memory/pinned.h"
#include "tensorhold/runtime/bufferManager.h"

#include <unistd.h>

#include <cstring>
#include <future>

namespace tensorhold::test
{
namespace
{

using Kind = Transfer::Kind;

constexpr Route kUp{Place::kCPU, Place::kGPU};
constexpr Route kDown{Place::kGPU, Place::kCPU};
constexpr std::int64_t kRowsOf5MiB = 1261;

class Staging : public WithCopyStream
{
protected:
    //! Goes up, overwrites the source at once, and comes back down into the same layout.
    testing::AssertionResult makesARoundTrip(Region& host, TensorRef const& onHost, Region& gpu, TensorRef const& onGpu)
    {
        gpu.expectCopy(host, onHost, onGpu);
        copy(onHost, onGpu, stream, Conversion::kALLOWED);
        host.scramble();
        auto result = copiesLikeALoop(gpu, onGpu, host, onHost, stream);
        host.scramble();
        return result;
    }
};

TEST_F(Staging, CopiesAnySizeOnAnyNumberOfThreads)
{
    Region host{Place::kCPU, 10 * kMiB};
    Region gpu{Place::kGPU, 10 * kMiB};
    for (std::size_t const threads : {1, 2, 5})
    {
        setThreadLimit(threads);
        for (std::int64_t const bytes : {64 * kKiB + 1, kMiB - 1, 4 * kMiB, 9 * kMiB + 4097})
        {
            ASSERT_TRUE(makesARoundTrip(host, host.bytes().narrow(0, 3, bytes), gpu, gpu.bytes().narrow(0, 5, bytes)))
                << "on " << threads << " threads";
        }
    }
}

TEST_F(Staging, CopiesStridesOnEitherSide)
{
    Region host{Place::kCPU, 7 * kMiB};
    Region gpu{Place::kGPU, 7 * kMiB};
    auto const padded = [](Region const& region, Shape shape)
    {
        auto const width = shape.d[2];
        shape.d[2] += 3;
        return region.tensor(DataType::kINT64, shape, 8).narrow(2, 1, width);
    };
    for (std::size_t const threads : {1, 4})
    {
        setThreadLimit(threads);
        // Rows that are longer than a piece of the ring, that suit DMA, and that are narrow.
        for (auto const& shape : {dims({1, 2, 300'007}), dims({3, 301, 701}), dims({7, 401, 130})})
        {
            auto const dense = [&](Region const& region) { return region.tensor(DataType::kINT64, shape); };
            ASSERT_TRUE(makesARoundTrip(host, padded(host, shape).flip(1), gpu, dense(gpu)));
            ASSERT_TRUE(makesARoundTrip(host, dense(host), gpu, padded(gpu, shape).flip(0)));
        }
    }
}

TEST_F(Staging, TransposesSeveralMiB)
{
    constexpr auto kType = DataType::kCOMPLEX_LONG_DOUBLE;
    Region host{Place::kCPU, 3 * kMiB};
    Region gpu{Place::kGPU, 3 * kMiB};
    setThreadLimit(3);
    auto const transposed = host.tensor(kType, dims({257, 321})).permute({1, 0});
    EXPECT_TRUE(makesARoundTrip(host, transposed, gpu, gpu.tensor(kType, transposed.shape)));
}

TEST_F(Staging, NarrowsAndWidensOnTheWay)
{
    Region host{Place::kCPU, 3 * kMiB};
    Region gpu{Place::kGPU, 3 * kMiB};
    setThreadLimit(3);
    auto const shape = dims({3, 100'003});
    for (auto const& [onHost, onGpu] :
        {std::pair{DataType::kDOUBLE, DataType::kFLOAT}, std::pair{DataType::kINT32, DataType::kINT64}})
    {
        host.scramble(onHost, 1);
        EXPECT_TRUE(makesARoundTrip(host, host.tensor(onHost, shape, 1), gpu, gpu.tensor(onGpu, shape).flip(0)));
    }
}

TEST_F(Staging, LargeCopiesAndFillsOnTheHostAreTheSameOnAnyNumberOfThreads)
{
    for (std::size_t const threads : {1, 5})
    {
        setThreadLimit(threads);
        for (auto const kind : {Kind::kCONTIGUOUS, Kind::kWIDE_ROWS})
        {
            EXPECT_TRUE((Transfer{{Place::kCPU, Place::kPINNED}, kind, kRowsOf5MiB}.works(stream)));
        }
        Region region{Place::kCPU, 6 * kMiB};
        auto const front = region.bytes().narrow(0, 0, 5 * kMiB);
        auto const back = region.bytes().narrow(0, 77, 5 * kMiB);
        EXPECT_TRUE(copiesLikeALoop(region, front, region, back, stream));
        EXPECT_TRUE(copiesLikeALoop(region, back, region, front, stream));
        fill(back.reinterpret(DataType::kINT32), 0x07070707, stream);
        std::memset(&region.model()[77], 7, 5 * kMiB);
        EXPECT_TRUE(region.isAsExpected());
    }
}

TEST_F(Staging, HoldsAtMost128MiBWhateverTheSize)
{
    // One MiB is repeated, since a sanitizer multiplies the cost of each byte that the test itself touches.
    constexpr std::int64_t kRows = 136;
    Region const row{Place::kCPU, kMiB + 1};
    auto const shape = dims({kRows, kMiB + 1});
    auto const gpu = BufferManager::gpuSync(shape);
    auto const host = BufferManager::cpu(shape);
    trimPinned();
    auto const before = getPinnedStats();
    setThreadLimit(32);
    copy(row.bytes().expand(shape), TensorRef::of(*gpu), stream);
    copy(TensorRef::of(*gpu), TensorRef::of(*host), stream);
    for (std::int64_t index = 0; index < kRows; ++index)
    {
        ASSERT_EQ(std::memcmp(TensorRef::of(*host).select(0, index).data, row.data(), kMiB + 1), 0) << "row " << index;
    }
    auto const after = getPinnedStats();
    EXPECT_GT(after.bytes, before.bytes);
    EXPECT_LE(after.bytes, before.bytes + 128 * kMiB);
    EXPECT_LE(after.peakBytes, std::max(before.peakBytes, before.bytes + 128 * kMiB));
    trimPinned();
    EXPECT_EQ(getPinnedStats().bytes, before.bytes);
}

TEST_F(Staging, SmallDownloadsShareOneSlotAndASmallUploadPinsNothing)
{
    trimPinned();
    auto const before = getPinnedStats().bytes;
    EXPECT_TRUE((Transfer{kDown, Kind::kCONTIGUOUS, 1}.works(stream)));
    EXPECT_TRUE((Transfer{kDown, Kind::kCONTIGUOUS, 1}.works(stream)));
    EXPECT_LE(getPinnedStats().bytes, before + 4 * kMiB);
    trimPinned();
    EXPECT_TRUE((Transfer{kUp, Kind::kCONTIGUOUS, 1}.works(stream)));
    EXPECT_EQ(getPinnedStats().bytes, before);
}

TEST_F(Staging, WorksWhenNothingMayBePinned)
{
    setPinnedLimit(0);
    auto const before = getPinnedStats().bytes;
    forEachTransfer({kUp, kDown},
        [&](Route route, Kind kind)
        {
            auto const movesRows = kind == Kind::kCONTIGUOUS || kind == Kind::kWIDE_ROWS;
            EXPECT_TRUE((Transfer{route, kind, movesRows ? kRowsOf5MiB : 40}.works(stream)));
        });
    EXPECT_EQ(getPinnedStats().bytes, before);
}

TEST_F(Staging, AnUploadThatFitsTheStreamsSlotsDoesNotWait)
{
    std::vector<std::uint8_t> values(8 * kMiB + 1, 1);
    auto const onGpu = BufferManager::gpuSync(values.size());
    auto const upload = [&] {
        copy(TensorRef::of(values.data(), DataType::kUINT8, dims({std::ssize(values)})), TensorRef::of(*onGpu), stream);
    };
    // Pinning may wait for the GPU, so the slots are made first.
    {
        StreamGate first{stream};
        first.releaseAfter();
        upload();
        finish(stream);
    }
    StreamGate gate{stream};
    std::ranges::fill(values, 2);
    upload();
    EXPECT_EQ(readDevice(onGpu->data(), 1).front(), 1);
    gate.releaseAfter();
    finish(stream);
    EXPECT_EQ(readDevice(onGpu->data(), values.size()), values);
}

TEST_F(Staging, AtThePinnedLimitUnpinsNothingOfThePools)
{
    trimPinned();
    PinnedPoolAllocator::getPool().setChunkSize(kMiB);
    static_cast<void>(BufferManager::pinnedPool(kMiB));
    auto const limit = getPinnedLimit();
    setPinnedLimit(getPinnedStats().bytes);
    EXPECT_TRUE((Transfer{kDown, Kind::kCONTIGUOUS, 1}.works(stream)));
    EXPECT_GE(PinnedPoolAllocator::getPool().getReservedSize(), kMiB);
    setPinnedLimit(limit);
}

TEST_F(Staging, AnUploadBehindAHeldUpStreamKeepsItsOwnBytes)
{
    Transfer first{kUp, Kind::kCONTIGUOUS, 300};
    Transfer second{kUp, Kind::kWIDE_ROWS, 300};
    ASSERT_TRUE(first.works(stream));
    first.renew();
    second.renew();
    StreamGate gate{stream};
    gate.releaseAfter();
    first.run(stream);
    first.from.scramble();
    second.run(stream);
    second.from.scramble();
    trimPinned();
    finish(stream);
    EXPECT_TRUE(first.to.isAsExpected());
    EXPECT_TRUE(second.to.isAsExpected());
}

TEST_F(Staging, AHeldUpStreamDoesNotHoldUpAnothersCopy)
{
    Transfer up{kUp, Kind::kCONTIGUOUS, kRowsOf5MiB};
    Transfer down{kDown, Kind::kCONTIGUOUS, kRowsOf5MiB};
    setThreadLimit(2);
    ASSERT_TRUE(up.works(stream));
    for (auto const route : {kUp, kDown})
    {
        SCOPED_TRACE(route);
        Transfer held{route, Kind::kCONTIGUOUS, kRowsOf5MiB};
        held.renew();
        BlockedStream busy;
        auto caller = std::async(std::launch::async, [&] { held.run(busy); });
        // Lets it take the workers and its staging memory first.
        caller.wait_for(std::chrono::milliseconds{30});
        EXPECT_TRUE(up.works(stream));
        EXPECT_TRUE(down.works(stream));
        busy.release();
        caller.get();
        finish(busy);
        EXPECT_TRUE(held.to.isAsExpected());
    }
}

TEST_F(Staging, ThreadsShareTheRingWhileItIsTrimmed)
{
    setThreadLimit(3);
    std::vector<Transfer> transfers;
    for (auto const route : {kUp, kDown, kUp, kDown})
    {
        transfers.emplace_back(route, transfers.size() < 2 ? Kind::kCONTIGUOUS : Kind::kWIDE_ROWS, 600).renew();
    }
    std::vector<std::future<void>> threads;
    for (auto const& transfer : transfers)
    {
        threads.push_back(std::async(std::launch::async,
            [&]
            {
                for (int round = 0; round < 3; ++round)
                {
                    transfer.run(stream);
                    trimPinned();
                }
            }));
    }
    for (auto& thread : threads)
    {
        thread.get();
    }
    finish(stream);
    for (auto const& transfer : transfers)
    {
        EXPECT_TRUE(transfer.to.isAsExpected());
    }
}

//! Pageable memory of which a test pins whole pages.
class GuardedCopy : public WithCopyStream
{
protected:
    [[nodiscard]] PinGuard pin(std::size_t offset, std::size_t bytes) const
    {
        return {host.data() + start + offset, bytes};
    }

    //! Copies both ways, whole and strided.
    void expectCopiesOf(std::size_t offset, std::int64_t bytes)
    {
        SCOPED_TRACE(testing::Message{} << bytes << " bytes from " << offset);
        auto const rows = host.tensor(DataType::kUINT8, dims({4, bytes / 4}), start + offset);
        for (auto const& onHost : {rows, rows.narrow(1, 1, bytes / 8), rows.flip(0), rows.narrow(1, 0, 40)})
        {
            auto const onGpu = gpu.tensor(DataType::kUINT8, onHost.shape);
            host.scramble();
            EXPECT_TRUE(copiesLikeALoop(host, onHost, gpu, onGpu, stream));
            host.scramble();
            EXPECT_TRUE(copiesLikeALoop(gpu, onGpu, host, onHost, stream));
        }
    }

    Region host{Place::kCPU, 3 * kMiB};
    Region gpu{Place::kGPU, 2 * kMiB};
    std::size_t const start = -reinterpret_cast<std::uintptr_t>(host.data()) % static_cast<std::size_t>(getpagesize());
};

TEST_F(GuardedCopy, IsQueuedAndTheGuardWaitsForIt)
{
    auto guard = pin(0, kMiB);
    expectCopiesOf(0, kMiB);
    auto const source = host.tensor(DataType::kUINT8, dims({4096}), start + 100);
    auto const destination = gpu.tensor(DataType::kUINT8, source.shape);
    EXPECT_EQ(source.memory, MemoryType::kPINNED);
    StreamGate gate{stream};
    copy(source, destination, stream);
    EXPECT_TRUE(gpu.isAsExpected());
    gate.releaseAfter();
    guard.reset();
    EXPECT_TRUE(gate.isReleased());
    gpu.expectCopy(host, source, destination);
    EXPECT_TRUE(gpu.isAsExpected());
}

TEST_F(GuardedCopy, IsWaitedForAndUnpinnedThoughItsStreamHasBegunACapture)
{
    auto const before = getPinnedStats().bytes;
    auto guard = pin(0, kMiB);
    auto const source = host.tensor(DataType::kUINT8, dims({4096}), start + 100);
    auto const destination = gpu.tensor(DataType::kUINT8, source.shape);
    copy(source, destination, stream);
    StreamGate gate{stream};
    copy(source, destination, stream);
    CapturedGraph graph{stream};
    gate.releaseAfter();
    guard.reset();
    EXPECT_TRUE(gate.isReleased());
    EXPECT_EQ(getPinnedStats().bytes, before);
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

TEST_F(GuardedCopy, MayReachPastEitherEndOfWhatIsPinned)
{
    auto const guard = pin(kMiB / 2, kMiB);
    expectCopiesOf(0, kMiB);
    expectCopiesOf(kMiB, kMiB);
    expectCopiesOf(0, 2 * kMiB);
    expectCopiesOf(kMiB / 2 - 200, 400);
    expectCopiesOf(3 * kMiB / 2 - 200, 400);
    auto* const pinned = host.data() + start + kMiB;
    EXPECT_EQ(IBuffer::wrap(pinned, kMiB / 2)->getMemoryType(), MemoryType::kPINNED);
    EXPECT_EQ(IBuffer::wrap(pinned, kMiB / 2 + 1)->getMemoryType(), MemoryType::kCPU);
}

TEST_F(GuardedCopy, MaySpanTwoGuardsOrTheGapBetweenThem)
{
    std::array const guards{pin(0, kMiB / 2), pin(kMiB / 2, kMiB / 2), pin(3 * kMiB / 2, kMiB / 2)};
    expectCopiesOf(0, kMiB);
    expectCopiesOf(0, 2 * kMiB);
    expectCopiesOf(kMiB / 2 - 200, 400);
}

} // namespace
} // namespace tensorhold::test
