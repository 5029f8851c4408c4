#include "tensorhold/memory/pinned.h"

#include "mappings.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/memoryPool.h"
#include "tensorhold/memory/pointerInfo.h"
#include "tensorhold/runtime/bufferManager.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <thread>

namespace tensorhold::test
{
namespace
{

constexpr auto kMostBytes = std::numeric_limits<std::size_t>::max();
auto const kPage = static_cast<std::size_t>(getpagesize());

bool isPinned(void const* address)
{
    return getPointerInfo(address).type == MemoryType::kPINNED;
}

//! Pinned blocks are shared memory.
std::size_t sharedBytes()
{
    return mappedBytesWith("sh");
}

class Pinned : public testing::Test
{
protected:
    void SetUp() override
    {
        mPool.setChunkSize(kMiB);
        trimPinned();
        mBefore = getPinnedStats().bytes;
    }

    void TearDown() override
    {
        setPinnedLimit(mLimit);
        mPool.setChunkSize(mChunkSize);
        trimPinned();
        EXPECT_EQ(pinned(), 0U);
    }

    [[nodiscard]] std::size_t pinned() const
    {
        return getPinnedStats().bytes - mBefore;
    }

    void allow(std::size_t bytes) const
    {
        setPinnedLimit(mBefore + bytes);
    }

    MemoryPool<PinnedAllocator>& mPool = PinnedPoolAllocator::getPool();
    std::size_t const mChunkSize = mPool.getChunkSize();
    std::size_t const mLimit = getPinnedLimit();
    std::size_t mBefore{};
    BufferManager const mManager;
    std::vector<std::uint8_t> mOwn = std::vector<std::uint8_t>(64 * kKiB, 7);
};

TEST_F(Pinned, ABlockTakesWholePagesAndNoMore)
{
    for (auto const bytes : {std::size_t{1}, kPage, kPage + 1, 2 * kMiB - 1, 2 * kMiB + 1, 33 * kMiB + 5})
    {
        auto const block = BufferManager::pinned(bytes);
        auto const* const data = static_cast<char const*>(block->data());
        auto const pages = (bytes + kPage - 1) / kPage;
        EXPECT_EQ(pinned(), pages * kPage);
        EXPECT_GE(getPinnedStats().peakBytes, getPinnedStats().bytes);
        EXPECT_TRUE(isPinned(data) && isPinned(data + bytes - 1));
        EXPECT_EQ(devicePointer(data) % (bytes >= 2 * kMiB ? 2 * kMiB : kPage), 0U);
    }
}

TEST_F(Pinned, ABlockCarriesDataBothWaysOnEveryDevice)
{
    auto const block = BufferManager::pinned(5 * kMiB + 3);
    auto* const data = static_cast<std::uint8_t*>(block->data());
    for (int device = 0; device < deviceCount(); ++device)
    {
        common::setDevice(device);
        BufferManager const manager;
        std::fill_n(data, block->getSize(), 9);
        auto const back = manager.copyFrom(*manager.copyFrom(*block, MemoryType::kGPU), MemoryType::kPINNED);
        manager.getStream().synchronize();
        EXPECT_TRUE(std::equal(data, data + block->getSize(), static_cast<std::uint8_t const*>(back->data())));
    }
}

TEST_F(Pinned, MoreThanTheMachineHasIsRefusedAndLeavesNoTrace)
{
    auto const peak = getPinnedStats().peakBytes;
    EXPECT_THROW_WITH(PinnedAllocator{}.allocate(kGiB << 20), OutOfMemory, "1125899906842624 bytes", "available");
    EXPECT_THROW_WITH(PinnedAllocator{}.allocate(kMostBytes), OutOfMemory, "18446744073709551615 bytes");
    EXPECT_EQ(getPinnedStats().peakBytes, peak);
}

TEST_F(Pinned, TheLimitIsExactAndCoversGuards)
{
    allow(3 * kMiB);
    auto block = BufferManager::pinned(3 * kMiB);
    EXPECT_THROW_WITH(BufferManager::pinned(kMiB), OutOfMemory, "1048576 bytes", formatByteSize(getPinnedLimit()));
    EXPECT_THROW_WITH(PinGuard(mOwn.data(), 1), OutOfMemory, "PinGuard", "pinned limit");
    block.reset();
    EXPECT_NO_THROW(PinGuard(mOwn.data(), 1));
}

TEST_F(Pinned, ReachingOrLoweringTheLimitTrimsThePool)
{
    BufferManager::pinnedPool(1).reset();
    allow(kMiB);
    EXPECT_EQ(pinned(), kMiB);
    BufferManager::pinned(kMiB).reset();
    EXPECT_EQ(pinned(), 0U);
    BufferManager::pinnedPool(1).reset();
    allow(0);
    EXPECT_EQ(pinned(), 0U);
}

TEST_F(Pinned, ThePoolTradesItsOwnChunkForALargerOneOnceItsCopyIsDone)
{
    allow(2 * kMiB);
    auto const target = mManager.gpu(kMiB);
    StreamGate gate{mManager.getStream()};
    mManager.copy(*BufferManager::pinnedPool(kMiB), *target);
    gate.releaseAfter();
    auto const larger = BufferManager::pinnedPool(2 * kMiB);
    EXPECT_TRUE(gate.isReleased());
    EXPECT_EQ(pinned(), 2 * kMiB);
}

TEST_F(Pinned, ThreadsThatMeetTheLimitNeitherPassItNorDeadlock)
{
    allow(4 * kMiB);
    auto const churn = [this](std::size_t seed)
    {
        for (auto step = seed; step < seed + 60; ++step)
        {
            try
            {
                MemoryPool<PinnedAllocator> own{kMiB};
                auto const first = BufferManager::pinnedPool((step % 5 + 1) * 400 * kKiB);
                static_cast<void>(own.allocate(1));
                EXPECT_LE(pinned(), 4 * kMiB);
            }
            catch (OutOfMemory const&)
            {
                trimPinned();
            }
        }
    };
    std::jthread const threads[]{std::jthread{churn, 0}, std::jthread{churn, 1}, std::jthread{churn, 2}};
}

TEST_F(Pinned, NothingLeaksWhicheverDriverCallFails)
{
    SKIP_UNLESS_STAND_IN("injects faults");
    auto const cycle = [this]
    {
        auto const block = BufferManager::pinned(3 * kMiB);
        PinGuard const guard{mOwn.data(), mOwn.size()};
    };
    auto const live = liveObjects();
    auto const mapped = sharedBytes();
    for (auto const result : {CUDA_ERROR_UNKNOWN, CUDA_ERROR_OUT_OF_MEMORY})
    {
        EXPECT_GT(failEachCallInTurn(cycle, result), 8U);
        EXPECT_EQ(liveObjects(), live);
        EXPECT_EQ(sharedBytes(), mapped);
    }
    // No claim on the limit is left either.
    allow(kMiB);
    EXPECT_NO_THROW(BufferManager::pinned(kMiB).reset());
}

TEST_F(Pinned, AGuardPinsAnUnalignedRangeUntilItsLastOwnerEnds)
{
    auto* const inside = mOwn.data() + 3;
    PinGuard first{inside, 1000};
    EXPECT_TRUE(isPinned(inside) && isPinned(inside + 999));
    EXPECT_EQ(pinned(), (devicePointer(inside + 999) / kPage - devicePointer(inside) / kPage + 1) * kPage);
    EXPECT_THROW_WITH(PinnedAllocator{}.deallocate(inside, 1000), Error, "not a live block");
    PinGuard second{std::move(first)};
    first = PinGuard{nullptr, 0};
    EXPECT_TRUE(isPinned(inside));
    second = PinGuard{};
    EXPECT_FALSE(isPinned(inside));
    EXPECT_EQ(std::ranges::count(mOwn, 7), std::ssize(mOwn));
}

TEST_F(Pinned, AGuardRefusesWhatCannotBePinned)
{
    EXPECT_THROW_WITH(PinGuard(nullptr, 8), Error, "8 bytes", "no range");
    EXPECT_THROW_WITH(PinGuard(mOwn.data(), kMostBytes), Error, "no range");
    PinGuard const guard{mOwn.data() + 20000, 20000};
    EXPECT_THROW_WITH(PinGuard(mOwn.data(), 30000), Error, "30000 bytes", "pinned already");
    EXPECT_THROW_WITH(PinGuard(BufferManager::pinned(8)->data(), 8), Error, "pinned already");
    EXPECT_TRUE(isPinned(mOwn.data() + 20000));
    void* const readOnly = mmap(nullptr, kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT_THROW_WITH(PinGuard(readOnly, kPage), Error, "writable");
    munmap(readOnly, kPage);
}

TEST_F(Pinned, AGuardWaitsForAQueuedCopy)
{
    auto const target = mManager.gpu(256);
    PinGuard guard{mOwn.data(), mOwn.size()};
    StreamGate gate{mManager.getStream()};
    mManager.copy(mOwn.data() + 5000, *target);
    gate.releaseAfter();
    guard.reset();
    EXPECT_TRUE(gate.isReleased());
    EXPECT_EQ(readDevice(target->data(), 256), std::vector<std::uint8_t>(256, 7));
}

TEST_F(Pinned, AGuardsMemoryStaysPinnedForAGraphAndTheCaptureIsUnharmed)
{
    auto const target = mManager.gpu(256);
    auto const& stream = mManager.getStream();
    CapturedGraph graph{stream};
    {
        PinGuard const guard{mOwn.data(), mOwn.size()};
        mManager.copy(mOwn.data() + 5000, *target);
    }
    graph.end();
    trimPinned();
    EXPECT_TRUE(isPinned(mOwn.data()));
    std::ranges::fill(mOwn, 8);
    graph.launch(stream);
    stream.synchronize();
    EXPECT_EQ(readDevice(target->data(), 256), std::vector<std::uint8_t>(256, 8));
    graph.reset();
    trimPinned();
    EXPECT_FALSE(isPinned(mOwn.data()));
}

TEST_F(Pinned, ACopyOfAPinnedSparseTensorHasReadItOnReturn)
{
    SparseTensor source{ITensor::makeShape({2 * kMiB}), DataType::kUINT8, MemoryType::kCPU};
    commit(source);
    auto* const bytes = static_cast<std::uint8_t*>(source.data());
    PinGuard const guard{bytes, 2 * kMiB};
    EXPECT_TRUE(isPinned(bytes));
    auto const onGpu = mManager.gpu(source.getShape(), DataType::kUINT8);
    mManager.getStream().synchronize();
    StreamGate gate{mManager.getStream()};
    gate.releaseAfter();
    bytes[0] = 1;
    mManager.copy(source, *onGpu);
    bytes[0] = 2;
    mManager.getStream().synchronize();
    EXPECT_EQ(readDevice(onGpu->data(), 1).front(), 1);
}

TEST_F(Pinned, ASparsePageWithAPinnedPartCannotBeDecommitted)
{
    SparseTensor tensor{ITensor::makeShape({4, 2 * kMiB}), DataType::kUINT8, MemoryType::kCPU};
    auto const all = TensorRef::of(tensor);
    commit(all.narrow(0, 1, 3));
    auto* const inside = static_cast<std::uint8_t*>(all.narrow(0, 2, 1).data) + kMiB;
    {
        PinGuard const guard{inside + 8, 8};
        EXPECT_THROW_WITH(decommit(all), Error, "decommit", "pinned");
        EXPECT_EQ(tensor.getMemory().getCommittedBytes(), 6 * kMiB);
        decommit(all.narrow(0, 0, 2));
    }
    require(cuMemHostRegister(inside, kPage, 0));
    EXPECT_THROW_WITH(decommit(all), Error, "decommit", "pinned");
    decommit(all.narrow(0, 3, 1));
    require(cuMemHostUnregister(inside));
    EXPECT_EQ(tensor.getMemory().getCommittedBytes(), 2 * kMiB);
    decommit(all);
    EXPECT_EQ(tensor.getMemory().getCommittedBytes(), 0U);
}

TEST_F(Pinned, AGrowableTensorKeepsPinnedPagesThroughAShrink)
{
    DevicePool pool{{.pages = PageKind::kHOST}};
    auto const large = ITensor::makeShape({8 * kMiB});
    GrowableTensor tensor{large, large, DataType::kUINT8, pool};
    auto* const last = static_cast<std::uint8_t*>(tensor.data()) + 7 * kMiB;
    {
        PinGuard const guard{last, kMiB};
        *last = 1;
        tensor.resize(1);
        EXPECT_EQ(pool.getStats().reservedBytes, 8 * kMiB);
        tensor.reshape(large);
        *last = 2;
        auto const onGpu = mManager.gpu(1);
        mManager.copy(last, *onGpu);
        mManager.getStream().synchronize();
        EXPECT_EQ(readDevice(onGpu->data(), 1).front(), 2);
    }
    tensor.resize(1);
    EXPECT_EQ(pool.getStats().reservedBytes, 2 * kMiB);
}

TEST_F(Pinned, ADroppedSparseTensorKeepsItsPagesUntilTheyAreUnpinned)
{
    DevicePool pool{{.pages = PageKind::kHOST}};
    std::optional<SparseTensor> tensor{std::in_place, ITensor::makeShape({2 * kMiB}), DataType::kUINT8, pool};
    commit(*tensor);
    auto* const data = tensor->data();
    require(cuMemHostRegister(data, kPage, 0));
    tensor.reset();
    trimPinned();
    EXPECT_EQ(pool.getStats().reservedBytes, 2 * kMiB);
    require(cuMemHostUnregister(data));
    trimPinned();
    EXPECT_EQ(pool.getStats().reservedBytes, 0U);
}

TEST(PinnedLimit, ComesFromTheEnvironmentWhichMustHoldASize)
{
    auto const inAFreshProcess = []
    {
        setenv("TENSORHOLD_PINNED_LIMIT", "lots", 1);
        bool const refused = throwsWith<Error>([] { PinnedAllocator{}.allocate(1); }, {"_PINNED_LIMIT", "lots"});
        setenv("TENSORHOLD_PINNED_LIMIT", "3GiB", 1);
        _exit(refused && getPinnedLimit() == 3 * kGiB ? EXIT_SUCCESS : EXIT_FAILURE);
    };
    EXPECT_EXIT(inAFreshProcess(), testing::ExitedWithCode(EXIT_SUCCESS), "");
}

} // namespace
} // namespace tensorhold::test
