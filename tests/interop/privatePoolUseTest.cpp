// A private pool's blocks lie inside the DevicePool's, so each way to announce a use must reach the inner block.

#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "support/graph.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/detail/interop/framework/gpuAllocator.h"
#include "tensorhold/interop/handover.h"

#include <functional>

namespace tensorhold::test
{
namespace
{

namespace framework = detail::framework;

class PrivatePoolUse : public testing::Test
{
protected:
    static constexpr framework::PoolId kPool{0, 1};
    static constexpr std::size_t kBytes = 4 * kKiB;

    PrivatePoolUse()
    {
        allocator.beginRoute({own.get(), 0}, kPool, [](cudaStream_t) { return true; });
    }

    ~PrivatePoolUse() override
    {
        allocator.endRoute(0, kPool);
        allocator.releasePool(0, kPool);
        allocator.trim();
        EXPECT_TRUE(trimsToNothing(pool));
    }

    std::byte* allocate()
    {
        return static_cast<std::byte*>(allocator.allocate(kBytes, {own.get(), 0}).address);
    }

    bool isReused(void const* block)
    {
        auto* const next = allocate();
        allocator.free(next);
        return next == block;
    }

    static TensorRef half(std::byte* block, int which)
    {
        return TensorRef::of(block + which * kBytes / 2, DataType::kUINT8, Shape{1, {kBytes / 2}});
    }

    DevicePool& pool = DevicePool::forDevice(0);
    CudaStream own;
    framework::GpuAllocator allocator{[this](int device) { return framework::Stream{own.get(), device}; }};
};

TEST_F(PrivatePoolUse, KeepsABlockUntilAnotherStreamIsDoneWithIt)
{
    std::function<void(std::byte*, StreamRef)> const ways[]{
        [](std::byte* block, StreamRef stream) { copy(half(block, 0), half(block, 1), stream); },
        [](std::byte* block, StreamRef stream) { detail::beginLoan(half(block, 1), stream); },
        [this](std::byte* block, StreamRef stream) { pool.recordStream(block + 1, stream); },
        [this](std::byte* block, StreamRef stream) { EXPECT_TRUE(pool.recordUse(block + 1, stream)); },
    };
    for (auto const& announce : ways)
    {
        for (bool const isBare : {false, true})
        {
            SCOPED_TRACE(testing::Message{} << "way " << &announce - ways << ", bare " << isBare);
            BlockedStream other;
            auto* const block = allocate();
            auto* const neighbour = allocate();
            announce(block, isBare ? StreamRef{other.get()} : StreamRef{other});
            allocator.free(neighbour);
            allocator.free(block);
            EXPECT_TRUE(isReused(neighbour));
            other.release();
            allocator.trim();
            EXPECT_TRUE(isReused(block));
        }
    }
}

TEST_F(PrivatePoolUse, CountsWorkQueuedAfterRecordStreamHoweverManyUsesFollow)
{
    CudaStream const other;
    auto* const block = allocate();
    auto* const busy = allocate();
    pool.recordStream(block, other);
    other.synchronize();
    for (std::size_t offset = 0; offset < 300; ++offset)
    {
        EXPECT_TRUE(pool.recordUse(busy + offset, own));
    }
    StreamGate const gate{other};
    allocator.free(block);
    EXPECT_FALSE(isReused(block));
    allocator.free(busy);
}

TEST_F(PrivatePoolUse, ACopyOnTheBlocksOwnStreamDelaysNothing)
{
    auto* const block = allocate();
    StreamGate const gate{own};
    copy(half(block, 0), half(block, 1), own);
    allocator.free(block);
    EXPECT_TRUE(isReused(block));
}

TEST_F(PrivatePoolUse, AHoldOfTheDevicePoolKeepsTheInnerBlock)
{
    auto* const block = allocate();
    auto hold = pool.hold(block + 1);
    allocator.free(block);
    EXPECT_FALSE(isReused(block));
    hold.reset();
    EXPECT_TRUE(isReused(block));
}

TEST_F(PrivatePoolUse, ACapturedCopyKeepsItsBlockUntilTheGraphIsGoneOrThePoolIsRestored)
{
    auto* const block = allocate();
    auto const checkpoint = allocator.listLive(0, kPool);
    for (bool const restores : {true, false})
    {
        CapturedGraph graph{own};
        copy(half(block, 0), half(block, 1), own);
        graph.end();
        allocator.free(block);
        EXPECT_FALSE(isReused(block));
        if (restores)
        {
            allocator.restore(0, kPool, checkpoint);
            EXPECT_EQ(allocator.find(block).value().address, block);
        }
        graph.reset();
    }
    EXPECT_TRUE(isReused(block));
}

} // namespace
} // namespace tensorhold::test
