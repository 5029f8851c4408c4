// Memory that a queued or captured copy uses outlives its buffer.

#include "runtime/buffers.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tensorhold/memory/pinned.h"

#include <cstring>
#include <optional>

namespace tensorhold::test
{
namespace
{

using PinnedPool = MemoryPool<PinnedAllocator>;

class LifetimeTest : public WithSmallPinnedChunks
{
protected:
    //! Fills the second half of a block of 512 bytes, and queues a copy from there to `target`.
    void uploadFromInside(void* block)
    {
        auto* const inside = static_cast<std::uint8_t*>(block) + 256;
        std::memcpy(inside, pattern(256).data(), 256);
        manager.copy(inside, *target);
    }

    void expectUploaded() const
    {
        stream.synchronize();
        EXPECT_EQ(contentsOf(*target), pattern(256));
    }

    BufferManager manager;
    CudaStream const& stream = manager.getStream();
    IBuffer::UniquePtr target = manager.gpu(256);
};

TEST_F(LifetimeTest, APooledBlockIsNotHandedOutOrTrimmedUntilItsQueuedCopyIsDone)
{
    PinnedPool pool{1024};
    auto* const block = pool.allocate(512);
    StreamGate gate{stream};
    uploadFromInside(block);
    pool.deallocate(block, 512);
    EXPECT_EQ(pool.getUsedSize(), 0U);
    EXPECT_THROW_WITH(pool.deallocate(block, 512), Error, "not a live block");
    pool.trim();
    EXPECT_EQ(pool.getReservedSize(), 1024U);
    auto* const next = pool.allocate(512);
    EXPECT_NE(next, block);
    pool.deallocate(next, 512);
    EXPECT_EQ(pool.allocate(512), next) << "the neighbour of a busy block is free at once";
    gate.release();
    expectUploaded();
    EXPECT_EQ(pool.allocate(512), block);
}

TEST_F(LifetimeTest, APooledBlockWhoseCopyIsDoneMergesAtOnce)
{
    PinnedPool pool{1024};
    auto* const block = pool.allocate(512);
    uploadFromInside(block);
    expectUploaded();
    pool.deallocate(block, 512);
    EXPECT_EQ(pool.getMemorySegments().size(), 1U);
}

TEST_F(LifetimeTest, APooledBlockWaitsForEveryStreamThatCopiesIt)
{
    PinnedPool pool{1024};
    auto* const block = pool.allocate(512);
    auto const otherTarget = BufferManager::gpuSync(256);
    BlockedStream busy;
    BufferManager{busy.shared()}.copy(block, *otherTarget);
    for (int copy = 0; copy < 200; ++copy)
    {
        manager.copy(block, *target);
    }
    stream.synchronize();
    pool.deallocate(block, 512);
    EXPECT_NE(pool.allocate(512), block);
    busy.release();
}

TEST_F(LifetimeTest, APoolOverTheDevicePoolProtectsItsBlocksToo)
{
    MemoryPool<CudaAllocatorAsync> pool{1024, CudaAllocatorAsync{std::make_shared<CudaStream>()}};
    auto* const block = pool.allocate(512);
    StreamGate gate{stream};
    manager.setZero(*IBuffer::wrap(block, DataType::kUINT8, 512));
    pool.deallocate(block, 512);
    EXPECT_NE(pool.allocate(512), block);
}

TEST_F(LifetimeTest, APoolThatCannotGrowWaitsForABusyBlock)
{
    SKIP_UNLESS_STAND_IN("injects a fault");
    trimPinned(); // Otherwise a trim makes room for another chunk.
    PinnedPool pool{512};
    auto* const block = pool.allocate(512);
    StreamGate gate{stream};
    uploadFromInside(block);
    pool.deallocate(block, 512);
    InjectedFault const fault{1, "cuMemHostRegister", CUDA_ERROR_OUT_OF_MEMORY};
    gate.releaseAfter();
    EXPECT_EQ(pool.allocate(512), block);
    EXPECT_TRUE(gate.isReleased());
}

TEST_F(LifetimeTest, ADyingPoolWaitsForTheCopiesOfItsBlocks)
{
    auto const memory = BufferManager::pinned(512);
    for (auto const isFreed : {true, false})
    {
        auto pool = std::make_unique<MemoryPool<PinnedBorrowingAllocator>>(
            512, PinnedBorrowingAllocator{memory->data(), 512});
        auto* const block = pool->allocate(512);
        StreamGate gate{stream};
        uploadFromInside(block);
        pool->deallocate(isFreed ? block : nullptr, 512);
        gate.releaseAfter();
        pool.reset();
        EXPECT_TRUE(gate.isReleased());
        expectUploaded();
    }
}

TEST_F(LifetimeTest, APooledBlockIsKeptForAsLongAsAGraphCopiesIt)
{
    PinnedPool pool{1024};
    auto* const block = pool.allocate(512);
    CapturedGraph graph{stream};
    uploadFromInside(block);
    pool.deallocate(block, 512);
    pool.trim();
    graph.end();
    stream.synchronize();
    EXPECT_NE(pool.allocate(512), block);
    graph.launch(stream);
    expectUploaded();
    graph.reset();
    EXPECT_EQ(pool.allocate(512), block);
}

TEST_F(LifetimeTest, AGraphKeepsAChunkPastThePoolsDeath)
{
    std::optional<PinnedPool> pool{std::in_place, 1024};
    auto* const block = pool->allocate(512);
    CapturedGraph graph{stream};
    uploadFromInside(block);
    graph.end();
    pool.reset();
    graph.launch(stream);
    expectUploaded();
    graph.reset();
    PinnedPoolAllocator::getPool().trim();
    EXPECT_EQ(getPointerInfo(block).type, MemoryType::kCPU);
}

TEST_F(LifetimeTest, APlainBufferWaitsForItsQueuedCopyAsItDies)
{
    using Factory = IBuffer::UniquePtr (*)(std::size_t, DataType);
    for (auto const factory :
        std::array<Factory, 3>{BufferManager::pinned, BufferManager::managed, BufferManager::gpuSync})
    {
        auto source = factory(256, DataType::kUINT8);
        manager.copy(pattern(256).data(), *source);
        manager.setZero(*target);
        StreamGate gate{stream};
        manager.copy(*source, *target);
        gate.releaseAfter();
        source.reset();
        EXPECT_TRUE(gate.isReleased());
        expectUploaded();
    }
}

TEST_F(LifetimeTest, APlainBufferIsKeptForAsLongAsAGraphCopiesIt)
{
    auto source = BufferManager::pinned(512);
    auto* const block = source->data();
    CapturedGraph graph{stream};
    uploadFromInside(block);
    source.reset();
    graph.end();
    PinnedPoolAllocator::getPool().trim();
    ASSERT_EQ(getPointerInfo(block).type, MemoryType::kPINNED);
    graph.launch(stream);
    expectUploaded();
    graph.reset();
    PinnedPoolAllocator::getPool().trim();
    EXPECT_EQ(getPointerInfo(block).type, MemoryType::kCPU);
}

TEST_F(LifetimeTest, AGpuBlockIsNotReusedWhileAnotherManagerCopiesIt)
{
    IBuffer::SharedPtr source = manager.copyFrom(pattern(512), MemoryType::kGPU);
    stream.synchronize();
    BlockedStream busy;
    BufferManager{busy.shared()}.copy(*IBuffer::slice(source, 251, 256), *target);
    source.reset();
    manager.setZero(*manager.gpu(512));
    stream.synchronize();
    busy.release();
    busy.stream().synchronize();
    expectUploaded();
}

TEST_F(LifetimeTest, AGpuBlockIsKeptForAsLongAsAGraphCopiesIt)
{
    auto source = manager.copyFrom(pattern(256), MemoryType::kGPU);
    CapturedGraph graph{stream};
    manager.copy(*source, *target);
    graph.end();
    source.reset();
    manager.setZero(*manager.gpu(256));
    graph.launch(stream);
    expectUploaded();
    graph.reset();
}

TEST_F(LifetimeTest, ACopyThatCannotBeAnnouncedIsWaitedForBeforeTheErrorComesBack)
{
    SKIP_UNLESS_STAND_IN("injects a fault");
    auto const source = BufferManager::pinned(512);
    StreamGate gate{stream};
    std::memcpy(source->data(), pattern(512).data(), 512);
    // Only a borrowed stream gets an event at each copy.
    BufferManager const borrower{std::make_shared<CudaStream>(stream.get())};
    InjectedFault const fault{1, "cuEventRecord"};
    gate.releaseAfter();
    EXPECT_THROW_WITH(borrower.copy(source->data(), *target), Error, "cuEventRecord");
    EXPECT_EQ(contentsOf(*target), pattern(256));
}

TEST_F(LifetimeTest, CopiesOfMemoryThatIsNeverFreedDoNotPileUpEvents)
{
    SKIP_UNLESS_STAND_IN("counts events");
    auto const source = BufferManager::pinned(256);
    auto const before = liveObjects().events;
    for (int copy = 0; copy < 500; ++copy)
    {
        manager.copy(*source, *target);
        stream.synchronize();
    }
    EXPECT_LT(liveObjects().events, before + 200);
}

} // namespace
} // namespace tensorhold::test
