// What a forked child sees of host memory.

#include "support/child.h"
#include "support/expect.h"
#include "support/gpu.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/memoryPool.h"
#include "tensorhold/memory/pinned.h"
#include "tensorhold/runtime/bufferManager.h"
#include "tensorhold/tensor/growableTensor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

namespace tensorhold::test
{
namespace
{

constexpr std::array kForkedSizes{std::size_t{1}, 64 * kKiB, kMiB, kMiB + 1, 11 * kMiB + 3};

bool isFilledWith(void const* data, std::size_t bytes, std::uint8_t value)
{
    auto const* const first = static_cast<std::uint8_t const*>(data);
    return std::all_of(first, first + bytes, [value](std::uint8_t each) { return each == value; });
}

//! Forks, runs `inParent`, and only then `inChild`, whose result it returns.
template <typename InParent, typename InChild>
bool succeedsInAChildAfter(InParent const& inParent, InChild const& inChild)
{
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    auto const child = fork();
    if (child == 0)
    {
        close(ends[1]);
        bool succeeded = false;
        char nothing{};
        detail::logFailure([&] { succeeded = read(ends[0], &nothing, 1) == 0 && inChild(); });
        _exit(succeeded ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    inParent();
    std::ranges::for_each(ends, close);
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
}

//! As with the driver's own pinned memory, each process sees the other's writes.
void expectSharedWithAChild(void* data, std::size_t bytes)
{
    SCOPED_TRACE(bytes);
    EXPECT_TRUE(succeedsInAChildAfter([&] { std::memset(data, 1, bytes); },
        [&]
        {
            bool const isRight = isFilledWith(data, bytes, 1);
            std::memset(data, 2, bytes);
            return isRight;
        }));
    EXPECT_TRUE(isFilledWith(data, bytes, 2));
}

TEST(Fork, TheDriversOwnPinnedMemoryIsShared)
{
    void* block{};
    require(cuMemHostAlloc(&block, kMiB, 0));
    expectSharedWithAChild(block, kMiB);
    require(cuMemFreeHost(block));
}

TEST(Fork, PinnedBlocksOfEveryKindAndSizeAreShared)
{
    auto& processPool = PinnedPoolAllocator::getPool();
    auto const chunkSize = processPool.getChunkSize();
    processPool.setChunkSize(kMiB);
    MemoryPool<PinnedAllocator> own{kMiB};
    for (auto const bytes : kForkedSizes)
    {
        expectSharedWithAChild(BufferManager::pinned(bytes)->data(), bytes);
        expectSharedWithAChild(BufferManager::pinnedPool(bytes)->data(), bytes);
        expectSharedWithAChild(own.allocate(bytes), bytes);
    }
    processPool.setChunkSize(chunkSize);
    trimPinned();
}

TEST(Fork, APinnedBlockKeepsItsBytesInTheChildWhenTheParentFreesIt)
{
    for (auto const bytes : kForkedSizes)
    {
        auto block = BufferManager::pinned(bytes);
        auto const* const data = std::memset(block->data(), 1, bytes);
        EXPECT_TRUE(succeedsInAChildAfter(
            [&]
            {
                block.reset();
                block = BufferManager::pinned(bytes);
                std::memset(block->data(), 7, bytes);
            },
            [&] { return isFilledWith(data, bytes, 1); }))
            << bytes;
    }
}

TEST(Fork, AChildCopiesFillsAndDropsAPinnedBlock)
{
    auto block = BufferManager::pinned(kMiB);
    std::memset(block->data(), 1, kMiB);
    EXPECT_TRUE(succeedsInAChild(
        [&]
        {
            auto const onHeap = BufferManager::cpu(kMiB);
            copy(TensorRef::of(*block), TensorRef::of(*onHeap));
            fill(TensorRef::of(*block), 2);
            block.reset();
            return isFilledWith(onHeap->data(), kMiB, 1);
        }));
    EXPECT_TRUE(isFilledWith(block->data(), kMiB, 2));
}

TEST(Fork, AChildHasASnapshotOfHeapMemoryUnderAGuard)
{
    for (auto const bytes : kForkedSizes)
    {
        std::vector<std::uint8_t> values(bytes, 1);
        PinGuard const guard{values.data(), bytes};
        EXPECT_TRUE(succeedsInAChildAfter(
            [&] { std::ranges::fill(values, 2); }, [&] { return isFilledWith(values.data(), bytes, 1); }))
            << bytes;
    }
}

TEST(Fork, TheGpuSeesWhatTheParentWritesToAPinnedBlockWhileAChildLives)
{
    BufferManager const manager;
    for (auto const bytes : kForkedSizes)
    {
        auto const block = BufferManager::pinned(bytes);
        auto const onGpu = manager.gpu(bytes);
        std::memset(block->data(), 1, bytes);
        EXPECT_TRUE(succeedsInAChildAfter([&] { std::memset(block->data(), 2, bytes); }, [] { return true; }));
        manager.copy(*block, *onGpu);
        manager.getStream().synchronize();
        EXPECT_TRUE(isFilledWith(readDevice(onGpu->data(), bytes).data(), bytes, 2)) << bytes;
    }
}

TEST(Fork, AChildIsRefusedManagedMemory)
{
    BufferManager const manager;
    auto const managed = BufferManager::managed(kMiB);
    EXPECT_TRUE(succeedsInAChild(
        [&]
        {
            return throwsWith<Error>([&] { return manager.copyFrom(*managed, MemoryType::kCPU); }, {"fork"})
                && throwsWith<Error>([&] { manager.setZero(*managed); }, {"fork"});
        }));
}

TEST(Fork, AChildHasASnapshotOfAGrowableTensor)
{
    constexpr std::size_t kBytes = 12 * kMiB;
    auto const shape = ITensor::makeShape({kBytes});
    std::optional<GrowableTensor> tensor;
    auto const make = [&](int value)
    { return std::memset(tensor.emplace(shape, shape, DataType::kUINT8, MemoryType::kCPU).data(), value, kBytes); };
    auto const seesTheOldBytesAfter = [&](auto const& change)
    {
        auto const* const data = make(1);
        return succeedsInAChildAfter(change, [&] { return isFilledWith(data, kBytes, 1); });
    };
    EXPECT_TRUE(seesTheOldBytesAfter([&] { std::memset(tensor->data(), 7, kBytes); }));
    EXPECT_TRUE(seesTheOldBytesAfter([&] { tensor->resize(1); }));
    EXPECT_TRUE(seesTheOldBytesAfter([&] { make(7); }));

    auto* const data = make(1);
    EXPECT_TRUE(succeedsInAChild([&] { return isFilledWith(std::memset(data, 2, kBytes), kBytes, 2); }));
    EXPECT_TRUE(isFilledWith(data, kBytes, 1));
}

TEST(Fork, AChildHasASnapshotOfAHostPoolsBlocks)
{
    for (auto const bytes : kForkedSizes)
    {
        DevicePool pool{{.pages = PageKind::kHOST}};
        auto* const kept = std::memset(pool.allocate(bytes), 1, bytes);
        auto* const freed = std::memset(pool.allocate(bytes), 1, bytes);
        EXPECT_TRUE(succeedsInAChildAfter(
            [&]
            {
                pool.free(freed);
                pool.free(std::memset(pool.allocate(bytes), 7, bytes));
                pool.trim();
            },
            [&] { return isFilledWith(std::memset(kept, 2, bytes), bytes, 2) && isFilledWith(freed, bytes, 1); }))
            << bytes;
        EXPECT_TRUE(isFilledWith(kept, bytes, 1)) << bytes;
        pool.free(kept);
    }
}

} // namespace
} // namespace tensorhold::test
