#include "runtime/buffers.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/graph.h"

#include <cstring>

namespace tensorhold::test
{
namespace
{

class CopyTest : public WithSmallPinnedChunks
{
protected:
    //! Waits for the stream first.
    Bytes settled(IBuffer const& buffer) const
    {
        manager.getStream().synchronize();
        return contentsOf(buffer);
    }

    BufferManager manager;
};

TEST_F(CopyTest, MovesBytesBetweenEveryTwoKindsOfMemory)
{
    for (auto const from : kMemoryTypes)
    {
        for (auto const to : kMemoryTypes)
        {
            SCOPED_TRACE(testing::Message{} << getMemoryTypeName(from) << " to " << getMemoryTypeName(to));
            auto const source = manager.copyFrom(pattern(1000), from);
            auto const target = manager.allocate(to, 1000);
            auto const expectCopied = [&]
            {
                EXPECT_EQ(settled(*target), pattern(1000));
                manager.setZero(*target);
                EXPECT_EQ(settled(*target), Bytes(1000));
            };
            manager.copy(*source, *target);
            expectCopied();
            manager.copy(source->data(), *target);
            expectCopied();
            manager.copy(source->data(), *target, from);
            expectCopied();
            manager.copy(*source, target->data());
            expectCopied();
            manager.copy(*source, target->data(), to);
            expectCopied();
        }
    }
}

TEST_F(CopyTest, FillsEachLiveByteAndNoOther)
{
    for (auto const type : kMemoryTypes)
    {
        auto const buffer = manager.copyFrom(std::vector<std::int16_t>(3), type);
        buffer->resize(2);
        manager.setMem(*buffer, 0x1234);
        buffer->resize(3);
        EXPECT_EQ(settled(*buffer), (Bytes{0x34, 0x34, 0x34, 0x34, 0, 0})) << getMemoryTypeName(type);
    }
}

TEST_F(CopyTest, CopyFromKeepsTheTypeAndGivesATensorForAShape)
{
    std::vector<std::int32_t> const values{1, 2, 3, 4, 5, 6};
    auto const shape = ITensor::makeShape({2, 3});
    ITensor::UniquePtr const fromVector = manager.copyFrom(values, shape, MemoryType::kGPU);
    ITensor::UniquePtr const fromPointer
        = manager.copyFrom(bufferCast<std::int32_t const>(*fromVector), shape, MemoryType::kGPU);
    ITensor::UniquePtr const back = manager.copyFrom(*fromPointer, MemoryType::kCPU);
    EXPECT_TRUE(back->shapeEquals(shape));
    BufferRange<std::int32_t> const range{*back};
    EXPECT_EQ(std::vector(range.begin(), range.end()), values);
    EXPECT_EQ(manager.copyFrom(*manager.emptyTensor(MemoryType::kGPU), MemoryType::kCPU)->getShape().nbDims, 0);
    EXPECT_THROW_WITH(manager.copyFrom(values, ITensor::makeShape({2, 2}), MemoryType::kCPU), Error, "6", "(2, 2)");
}

TEST_F(CopyTest, ComparesTypesAndSizesButNotShapes)
{
    auto const source = manager.copyFrom(pattern(8), ITensor::makeShape({2, 4}), MemoryType::kCPU);
    auto const target = BufferManager::cpu(ITensor::makeShape({4, 2}));
    manager.copy(*source, *target);
    EXPECT_EQ(contentsOf(*target), pattern(8));
    EXPECT_THROW_WITH(manager.copy(*source, *BufferManager::cpu(9)), Error, "8 bytes", "9 bytes");
    EXPECT_THROW_WITH(manager.copy(*source, *BufferManager::cpu(2, DataType::kFLOAT)), Error, "uint8", "float");
}

TEST_F(CopyTest, RefusesANullPointerUnlessThereIsNothingToMove)
{
    auto const buffer = manager.gpu(8);
    EXPECT_THROW_WITH(manager.copy(nullptr, *buffer), Error, "source of 8 bytes is null");
    EXPECT_THROW_WITH(manager.copy(*buffer, nullptr), Error, "destination of 8 bytes is null");
    EXPECT_THROW_WITH(manager.copy(buffer->data(), *buffer, static_cast<MemoryType>(7)), Error, "7 is not a memory");
    buffer->resize(0);
    EXPECT_NO_THROW(manager.copy(nullptr, *buffer));
    EXPECT_NO_THROW(manager.setZero(*buffer));
}

TEST_F(CopyTest, OverlapBehavesAsMemmove)
{
    auto const expectMemmove = [&](MemoryType type, std::size_t size, std::size_t from, std::size_t to)
    {
        auto expected = pattern(size + std::max(from, to));
        IBuffer::SharedPtr const buffer = manager.copyFrom(expected, type);
        manager.copy(*IBuffer::slice(buffer, from, size), *IBuffer::slice(buffer, to, size));
        std::memmove(&expected[to], &expected[from], size);
        EXPECT_TRUE(settled(*buffer) == expected) << getMemoryTypeName(type) << ' ' << from << " to " << to;
    };
    for (auto const type : kMemoryTypes)
    {
        expectMemmove(type, 1000, 0, 1);
        expectMemmove(type, 1000, 999, 0);
        expectMemmove(type, 1000, 5, 5);
    }
    // Several pieces, with scratch memory and without.
    for (auto const distance : {std::size_t{3}, 8 * kMiB})
    {
        expectMemmove(MemoryType::kGPU, 9 * kMiB, 0, distance);
        expectMemmove(MemoryType::kGPU, 9 * kMiB, distance, 0);
    }
}

TEST_F(CopyTest, IsQueuedIfTheGpuTakesPartAndImmediateOtherwise)
{
    auto const pinned = manager.copyFrom(pattern(64), MemoryType::kPINNED);
    auto const onGpu = manager.copyFrom(Bytes(64), MemoryType::kGPU);
    auto const filled = manager.copyFrom(Bytes(64), MemoryType::kGPU);
    manager.getStream().synchronize();
    StreamGate gate{manager.getStream()};
    manager.copy(*pinned, *onGpu);
    manager.setMem(*filled, 1);
    EXPECT_EQ(contentsOf(*manager.copyFrom(*pinned, MemoryType::kCPU)), pattern(64));
    EXPECT_EQ(contentsOf(*onGpu), Bytes(64));
    EXPECT_EQ(contentsOf(*filled), Bytes(64));
    gate.release();
    EXPECT_EQ(settled(*onGpu), pattern(64));
    EXPECT_EQ(contentsOf(*filled), Bytes(64, 1));
}

TEST_F(CopyTest, APageableDestinationIsCompleteOnReturn)
{
    auto const onGpu = manager.gpu(64);
    StreamGate gate{manager.getStream()};
    manager.setMem(*onGpu, 5);
    gate.releaseAfter();
    Bytes bytes(64);
    manager.copy(*onGpu, bytes.data());
    EXPECT_EQ(bytes, Bytes(64, 5));
}

TEST_F(CopyTest, ASourceSaidToBePageableIsConsumedOnReturn)
{
    auto const onGpu = manager.gpu(64);
    for (auto const type : {MemoryType::kCPU, MemoryType::kPINNED})
    {
        auto const source = manager.copyFrom(pattern(64), type);
        StreamGate gate{manager.getStream()};
        gate.releaseAfter();
        manager.copy(source->data(), *onGpu, MemoryType::kCPU);
        manager.setZero(*source);
        EXPECT_EQ(settled(*onGpu), pattern(64));
    }
}

TEST_F(CopyTest, TheHostTouchesManagedMemoryAfterTheStreamsEarlierWork)
{
    auto const managed = BufferManager::managed(64);
    auto const afterQueuedFill = [&](std::uint8_t byte, auto const& action)
    {
        StreamGate gate{manager.getStream()};
        fillDevice(managed->data(), byte, 64, manager.getStream());
        gate.releaseAfter();
        action();
        return settled(*managed);
    };
    Bytes read(64);
    afterQueuedFill(1, [&] { manager.copy(*managed, read.data()); });
    EXPECT_EQ(read, Bytes(64, 1));
    EXPECT_EQ(afterQueuedFill(2, [&] { manager.copy(pattern(64).data(), *managed); }), pattern(64));
    EXPECT_EQ(afterQueuedFill(3, [&] { manager.setZero(*managed); }), Bytes(64));
}

TEST_F(CopyTest, WhatAGraphCannotHoldThrowsAndLeavesTheCaptureGoing)
{
    auto const onGpu = manager.gpu(64);
    auto const managed = BufferManager::managed(64);
    Bytes bytes(64);
    CapturedGraph graph{manager.getStream()};
    EXPECT_THROW_WITH(manager.copy(bytes.data(), *onGpu), Error, "64 bytes from CPU to GPU", "pageable");
    EXPECT_THROW_WITH(manager.copy(bytes.data(), *onGpu, MemoryType::kPINNED), Error, "pageable");
    EXPECT_THROW_WITH(manager.copy(*onGpu, bytes.data()), Error, "pageable");
    EXPECT_THROW_WITH(manager.copy(*managed, bytes.data()), Error, "managed", "capturing");
    EXPECT_THROW_WITH(manager.setZero(*managed), Error, "managed", "capturing");
    manager.setMem(*onGpu, 9);
    graph.end();
    graph.launch(manager.getStream());
    EXPECT_EQ(settled(*onGpu), Bytes(64, 9));
    graph.reset();
}

TEST_F(CopyTest, WaitingForItsOwnStreamLeavesAnotherStreamsCaptureUnharmed)
{
    auto const onGpu = manager.gpu(64);
    auto const managed = BufferManager::managed(64);
    CudaStream const other;
    CapturedGraph graph{other};
    manager.copy(pattern(64).data(), *onGpu);
    manager.copy(*onGpu, *managed);
    EXPECT_EQ(contentsOf(*manager.copyFrom(*managed, MemoryType::kCPU)), pattern(64));
    EXPECT_EQ(contentsOf(*manager.copyFrom(*onGpu, MemoryType::kCPU)), pattern(64));
    EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
}

} // namespace
} // namespace tensorhold::test
