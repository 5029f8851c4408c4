#include "runtime/buffers.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/standIn.h"
#include "tensorhold/memory/devicePool.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <thread>

namespace tensorhold::test
{
namespace
{

using BufferManagerTest = WithSmallPinnedChunks;

TEST_F(BufferManagerTest, AllocatesBuffersAndTensorsInEachKindOfMemory)
{
    BufferManager const manager;
    for (auto const asked : kMemoryTypes)
    {
        SCOPED_TRACE(getMemoryTypeName(asked));
        auto const reported = asked == MemoryType::kPINNEDPOOL ? MemoryType::kPINNED : asked;
        auto const buffer = manager.allocate(asked, 10);
        EXPECT_EQ(buffer->getSize(), 10U);
        EXPECT_EQ(buffer->getDataType(), DataType::kUINT8);
        EXPECT_EQ(buffer->getMemoryType(), reported);
        EXPECT_EQ(getPointerInfo(buffer->data()).type, reported);
        auto const tensor = manager.allocate(asked, ITensor::makeShape({2, 3}), DataType::kHALF);
        EXPECT_TRUE(tensor->shapeEquals({2, 3}));
        EXPECT_EQ(tensor->getSizeInBytes(), 12U);
        EXPECT_EQ(getPointerInfo(tensor->data()).type, reported);
        EXPECT_EQ(PinnedPoolAllocator::getPool().getUsedSize(), asked == MemoryType::kPINNEDPOOL ? 512U : 0U);

        EXPECT_EQ(manager.emptyBuffer(asked)->getCapacity(), 0U);
        auto const empty = manager.emptyTensor(asked, DataType::kFLOAT);
        EXPECT_EQ(empty->getShape().nbDims, 0);
        empty->resize(3);
        EXPECT_EQ(getPointerInfo(empty->data()).type, reported);
    }
}

TEST_F(BufferManagerTest, GpuDrawsOnTheDevicePoolAndGpuSyncDoesNot)
{
    EXPECT_EQ(DevicePool::owning(BufferManager{}.gpu(1)->data()), &DevicePool::forDevice(0));
    auto const plain = BufferManager::gpuSync(ITensor::makeShape({4}));
    EXPECT_EQ(getPointerInfo(plain->data()).type, MemoryType::kGPU);
    EXPECT_EQ(DevicePool::owning(plain->data()), nullptr);
}

TEST_F(BufferManagerTest, RefusesBadArgumentsWithTheirValues)
{
    BufferManager const manager;
    auto const unknown = static_cast<MemoryType>(9);
    EXPECT_THROW_WITH(BufferManager{nullptr}, Error, "stream is null");
    EXPECT_THROW_WITH(manager.allocate(unknown, 1), Error, "9 is not a memory type");
    EXPECT_THROW_WITH(manager.emptyTensor(unknown), Error, "9 is not a memory type");
    EXPECT_THROW_WITH(manager.gpu(ITensor::makeShape({2, -3})), Error, "(2, -3)");
    EXPECT_THROW_WITH(
        manager.gpu(std::numeric_limits<std::size_t>::max(), DataType::kFLOAT), Error, "18446744073709551615");
    EXPECT_THROW(static_cast<void>(manager.gpu(4096 * kGiB)), OutOfMemory);
    EXPECT_EQ(manager.gpu(1)->getSize(), 1U);
}

TEST_F(BufferManagerTest, ThreadsOfADefaultBuiltManagerShareOneStream)
{
    BufferManager const manager;
    std::vector<CudaStream const*> seen(4);
    std::vector<std::thread> threads;
    for (std::size_t index = 0; index < seen.size(); ++index)
    {
        threads.emplace_back(
            [&, index]
            {
                for (std::size_t size = 1; size < 20; ++size)
                {
                    Bytes const bytes(size * 100, static_cast<std::uint8_t>(index));
                    auto const pinned = manager.copyFrom(bytes, MemoryType::kPINNEDPOOL);
                    auto const onGpu = manager.copyFrom(*pinned, MemoryType::kGPU);
                    EXPECT_EQ(contentsOf(*manager.copyFrom(*onGpu, MemoryType::kCPU)), bytes);
                }
                seen[index] = &manager.getStream();
            });
    }
    std::ranges::for_each(threads, &std::thread::join);
    EXPECT_EQ(seen, std::vector(seen.size(), &BufferManager{manager}.getStream()));
}

TEST_F(BufferManagerTest, HostWorkOfADefaultBuiltManagerMakesNoDriverCall)
{
    SKIP_UNLESS_STAND_IN("counts driver calls");
    auto const calls = callCount();
    BufferManager const manager;
    auto const buffer = manager.copyFrom(pattern(8), MemoryType::kCPU);
    manager.setZero(*manager.copyFrom(*buffer, MemoryType::kCPU));
    EXPECT_EQ(callCount(), calls);
}

TEST_F(BufferManagerTest, WorksOnItsStreamsDeviceWhicheverIsCurrent)
{
    SKIP_UNLESS_DEVICES(2);
    common::setDevice(1);
    BufferManager const manager{std::make_shared<CudaStream>()};
    common::setDevice(0);
    auto const buffer = manager.copyFrom(pattern(64), MemoryType::kGPU);
    EXPECT_EQ(getPointerInfo(buffer->data()).device, 1);
    manager.setMem(*buffer, 3);
    EXPECT_EQ(contentsOf(*manager.copyFrom(*buffer, MemoryType::kCPU)), Bytes(64, 3));
    EXPECT_EQ(common::getDevice(), 0);
}

TEST_F(BufferManagerTest, WorksOnTheDefaultStream)
{
    BufferManager const manager{std::make_shared<CudaStream>(nullptr)};
    auto const buffer = manager.copyFrom(*manager.copyFrom(pattern(64), MemoryType::kPINNED), MemoryType::kGPU);
    EXPECT_EQ(contentsOf(*manager.copyFrom(*buffer, MemoryType::kCPU)), pattern(64));
}

TEST_F(BufferManagerTest, AFreedBlockCountsAsFreeAtOnceAndTrimmingWaitsForIt)
{
    BlockedStream busy;
    BufferManager const manager{busy.shared()};
    auto buffer = manager.gpu(kMiB + 1);
    manager.setZero(*buffer);
    EXPECT_EQ(manager.memoryPoolUsed(), kMiB + 256);
    EXPECT_EQ(manager.memoryPoolFree(), manager.memoryPoolReserved() - manager.memoryPoolUsed());
    buffer.reset();
    EXPECT_EQ(manager.memoryPoolUsed(), 0U);
    EXPECT_GT(manager.memoryPoolFree(), kMiB);
    busy.releaseAfter();
    manager.memoryPoolTrimTo(0);
    EXPECT_TRUE(busy.isReleased());
    EXPECT_EQ(manager.memoryPoolReserved(), 0U);
}

TEST_F(BufferManagerTest, TrimsThePoolAtItsDeathOnlyIfAsked)
{
    auto const stream = std::make_shared<CudaStream>();
    BufferManager const observer{stream};
    BufferManager{stream}.gpu(kMiB).reset();
    EXPECT_GE(observer.memoryPoolReserved(), kMiB);
    BufferManager(stream, true).gpu(kMiB).reset();
    EXPECT_EQ(observer.memoryPoolReserved(), 0U);
}

TEST_F(BufferManagerTest, SurvivesTheFailureOfEachDriverCallWithoutALeak)
{
    SKIP_UNLESS_STAND_IN("injects faults");
    auto const roundTrip = []
    {
        BufferManager const manager;
        auto const pinned = manager.copyFrom(pattern(64), MemoryType::kPINNED);
        IBuffer::SharedPtr const plain = BufferManager::gpuSync(64);
        manager.setZero(*plain);
        manager.copy(*pinned, *plain);
        auto const pooled = manager.copyFrom(*plain, MemoryType::kPINNEDPOOL);
        auto const managed = manager.copyFrom(*manager.copyFrom(*pooled, MemoryType::kGPU), MemoryType::kUVM);
        EXPECT_EQ(contentsOf(*manager.copyFrom(*managed, MemoryType::kCPU)), pattern(64));
    };
    roundTrip();
    auto const allocations = liveObjects().allocations;
    auto const pinned = MemoryCounters::getInstance().getPinned();
    EXPECT_GT(failEachCallInTurn(roundTrip), 50U);
    EXPECT_EQ(liveObjects().allocations, allocations);
    EXPECT_EQ(MemoryCounters::getInstance().getPinned(), pinned);
    EXPECT_EQ(PinnedPoolAllocator::getPool().getUsedSize(), 0U);
    EXPECT_EQ(BufferManager{}.memoryPoolUsed(), 0U);
    DevicePool::forDevice(0).validate();
}

// Built before the driver is loaded, and so destroyed after the library has let go of it.
std::vector<IBuffer::UniquePtr> gEarlyBuffers;

[[noreturn]] void exitWithStaticBuffers()
{
    static BufferManager const manager{std::make_shared<CudaStream>(), true};
    static std::vector<IBuffer::UniquePtr> lateBuffers;
    static auto const source = BufferManager::gpuSync(64);
    for (auto const type : kMemoryTypes)
    {
        gEarlyBuffers.push_back(manager.copyFrom(*source, type));
        lateBuffers.push_back(manager.copyFrom(*source, type));
    }
    std::exit(0);
}

TEST_F(BufferManagerTest, StaticBuffersOfEveryKindDieQuietlyAtExit)
{
    EXPECT_EXIT(exitWithStaticBuffers(), testing::ExitedWithCode(0), "^$");
}

} // namespace
} // namespace tensorhold::test
