#include "tensorhold/memory/memoryPool.h"

#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/standIn.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/log.h"
#include "tensorhold/runtime/bufferManager.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>
#include <thread>
#include <vector>

namespace tensorhold::test
{
namespace
{

using HostPool = MemoryPool<HostAllocator>;

static_assert(HostPool::kAlignment == 256 && HostPool::kInitialChunkSize == std::size_t{1} << 29);

//! Each chunk in brackets, with its segments' sizes; a free one is negative.
std::string layoutOf(std::list<MemorySegment> const& segments)
{
    std::string text;
    for (auto const& segment : segments)
    {
        text += segment.offset == 0 ? (text.empty() ? "[" : "][") : " ";
        text += segment.tag != nullptr ? "" : "-";
        text += std::to_string(segment.size);
    }
    return text.empty() ? text : text + "]";
}

//! The heap, with a budget.
class LimitedAllocator : public BaseAllocator<LimitedAllocator, MemoryType::kCPU, false>
{
public:
    explicit LimitedAllocator(std::size_t budget)
        : mBudget{budget}
    {
    }

    void allocateImpl(void** block, std::size_t bytes)
    {
        if (bytes > mBudget)
        {
            throw OutOfMemory{"over budget"};
        }
        mBudget -= bytes;
        *block = HostAllocator{}.allocate(bytes);
    }

    void deallocateImpl(void* block, std::size_t bytes)
    {
        mBudget += bytes;
        HostAllocator{}.deallocate(block, bytes);
    }

private:
    std::size_t mBudget;
};

//! Hands out the caller's memory from its end downwards, so that its chunks touch and a later one lies lower.
struct FallingAllocator : BaseAllocator<FallingAllocator, MemoryType::kCPU, false>
{
    void allocateImpl(void** block, std::size_t bytes)
    {
        *block = end -= bytes;
    }

    static void deallocateImpl(void* /*block*/, std::size_t /*bytes*/) {}

    char* end;
};

TEST(MemoryPool, ReservesAndCountsWholeChunksFromFirstUseUntilItDies)
{
    auto const& counters = MemoryCounters::getInstance();
    auto const before = counters.getCpu();
    {
        HostPool pool{4096};
        EXPECT_EQ(pool.getReservedSize(), 0U);
        EXPECT_EQ(counters.getCpu(), before);
        pool.deallocate(pool.allocate(1), 1);
        EXPECT_EQ(pool.getReservedSize(), 4096U);
        pool.allocate(1);
        EXPECT_EQ(counters.getCpu(), before + 4096);
    }
    EXPECT_EQ(counters.getCpu(), before);
}

TEST(MemoryPool, CarvesRoundedBlocksFromTheFirstSegmentThatFits)
{
    HostPool pool{2048};
    auto const& segments = pool.getMemorySegments();
    auto* const first = pool.allocate(513);
    pool.allocate(0);
    auto* const third = pool.allocate(256);
    pool.allocate(1);
    EXPECT_EQ(layoutOf(segments), "[768 256 256 256 -512]");
    EXPECT_EQ(pool.getUsedSize(), 1536U);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(third) % HostPool::kAlignment, 0U);
    pool.deallocate(first, 513);
    pool.deallocate(third, 256);
    EXPECT_EQ(pool.allocate(256), first);
    EXPECT_EQ(layoutOf(segments), "[256 -512 256 -256 256 -512]");
}

TEST(MemoryPool, ALargeRequestRaisesTheChunkSizeForGood)
{
    HostPool pool{1024};
    pool.allocate(1025);
    pool.allocate(1);
    EXPECT_EQ(pool.getChunkSize(), 1280U);
    pool.setChunkSize(2000);
    pool.allocate(1025);
    EXPECT_EQ(layoutOf(pool.getMemorySegments()), "[1280][256 -1024][1280 -720]");
}

TEST(MemoryPool, MergesNeighboursWithinAChunkOnly)
{
    HostPool pool{768};
    std::vector<void*> blocks(6);
    std::ranges::generate(blocks, [&] { return pool.allocate(256); });
    for (auto const index : {0, 2, 3})
    {
        pool.deallocate(blocks[index], 256);
    }
    EXPECT_EQ(layoutOf(pool.getMemorySegments()), "[-256 256 -256][-256 256 256]");
    pool.deallocate(blocks[1], 256);
    EXPECT_EQ(layoutOf(pool.getMemorySegments()), "[-768][-256 256 256]");
}

TEST(MemoryPool, KeepsChunksThatTouchApartAndInTheOrderOfTheirArrival)
{
    std::vector<char> memory(2048);
    MemoryPool<FallingAllocator> pool{512, {{}, memory.data() + memory.size()}};
    auto* const first = pool.allocate(512);
    pool.deallocate(pool.allocate(512), 512);
    pool.deallocate(first, 512);
    EXPECT_EQ(pool.allocate(1024), memory.data());
    EXPECT_EQ(pool.allocate(256), first);
    EXPECT_EQ(layoutOf(pool.getMemorySegments()), "[256 -256][-512][1024]");
}

TEST(MemoryPool, FindsEveryIdleBlockAmongBusyOnesOfTheSameStreamBeforeItGrows)
{
    constexpr std::size_t kBlocks = 7;
    constexpr std::size_t kSize = 256;
    MemoryPool<PinnedAllocator> pool{2 * kBlocks * kSize};
    std::vector<void*> blocks(2 * kBlocks);
    std::ranges::generate(blocks, [&] { return pool.allocate(kSize); });
    BufferManager const manager;
    auto const target = manager.gpu(kSize);
    auto const copyAndFree = [&](void* block)
    {
        manager.copy(block, *target);
        pool.deallocate(block, kSize);
    };
    StreamGate earlier{manager.getStream()};
    std::for_each(blocks.begin(), blocks.begin() + kBlocks, copyAndFree);
    CudaEvent const earlierDone;
    manager.getStream().record(earlierDone);
    StreamGate const later{manager.getStream()};
    std::for_each(blocks.begin() + kBlocks, blocks.end(), copyAndFree);
    earlier.release();
    earlierDone.synchronize();
    EXPECT_EQ(pool.allocate(kBlocks * kSize), blocks.front());
    EXPECT_NE(pool.getMemorySegments().back().tag, nullptr) << "a block that a copy still uses stays taken";
}

TEST(MemoryPool, TrimReleasesOnlyChunksWithNothingLive)
{
    HostPool pool{512};
    auto* const first = pool.allocate(512);
    auto* const second = pool.allocate(256);
    pool.allocate(256);
    pool.deallocate(first, 512);
    pool.deallocate(second, 256);
    auto const before = MemoryCounters::getInstance().getCpu();
    pool.trim();
    EXPECT_EQ(layoutOf(pool.getMemorySegments()), "[-256 256]");
    EXPECT_EQ(pool.getReservedSize(), 512U);
    EXPECT_EQ(MemoryCounters::getInstance().getCpu(), before - 512);
}

TEST(MemoryPool, RefusesUnknownInteriorAndFreedPointers)
{
    HostPool pool{1024};
    auto* const block = static_cast<char*>(pool.allocate(512));
    EXPECT_THROW_WITH(pool.deallocate(&pool, 1), Error, "not a live block");
    EXPECT_THROW_WITH(pool.deallocate(block + 256, 256), Error, "not a live block");
    pool.deallocate(block, 512);
    EXPECT_THROW_WITH(pool.deallocate(block, 512), Error, "not a live block");
    EXPECT_EQ(layoutOf(pool.getMemorySegments()), "[-1024]");
}

TEST(MemoryPool, ARequestThatFailsChangesNothing)
{
    MemoryPool<LimitedAllocator> pool{1024, LimitedAllocator{1536}};
    EXPECT_THROW_WITH(pool.allocate(std::numeric_limits<std::size_t>::max()), Error, "18446744073709551615");
    EXPECT_THROW(pool.allocate(kMiB), OutOfMemory);
    EXPECT_EQ(pool.getChunkSize(), 1024U);
    EXPECT_EQ(pool.getReservedSize(), 0U);
}

TEST(MemoryPool, TakesAnExactChunkWhenAWholeOneCannotBeHad)
{
    MemoryPool<LimitedAllocator> pool{1024, LimitedAllocator{1536}};
    pool.allocate(1024);
    pool.allocate(300);
    EXPECT_EQ(layoutOf(pool.getMemorySegments()), "[1024][512]");
}

TEST(MemoryPool, NeverHandsOutBorrowedMemoryTwice)
{
    std::vector<char> memory(512);
    MemoryPool<CpuBorrowingAllocator> pool{512, {memory.data(), memory.size()}};
    EXPECT_EQ(pool.allocate(512), memory.data());
    EXPECT_THROW_WITH(pool.allocate(1), Error, "twice");
}

TEST(MemoryPool, AgreesWithAScanOfItsSegmentsOverRandomCalls)
{
    HostPool pool{16 * kKiB};
    auto const& segments = pool.getMemorySegments();
    std::mt19937 random{7};
    std::vector<std::pair<void*, std::size_t>> live;
    std::size_t used = 0;
    for (int step = 0; step < 4000; ++step)
    {
        if (live.empty() || random() % 100 < (step < 2000 ? 55U : 45U))
        {
            auto const size = (1 + random() % 12) * HostPool::kAlignment;
            auto const fit = std::ranges::find_if(
                segments, [size](auto const& segment) { return segment.tag == nullptr && segment.size >= size; });
            void* const expected = fit != segments.end() ? static_cast<char*>(fit->basePointer) + fit->offset : nullptr;
            live.emplace_back(pool.allocate(size), size);
            ASSERT_EQ(live.back().first, expected != nullptr ? expected : segments.back().basePointer);
            used += size;
        }
        else
        {
            std::swap(live[random() % live.size()], live.back());
            pool.deallocate(live.back().first, live.back().second);
            used -= live.back().second;
            live.pop_back();
        }
        if (step % 500 == 0)
        {
            pool.trim();
        }
        auto const isBroken = [](MemorySegment const& first, MemorySegment const& second)
        {
            return first.basePointer == second.basePointer
                ? first.offset + first.size != second.offset || (first.tag == nullptr && second.tag == nullptr)
                : first.offset + first.size != 16 * kKiB || second.offset != 0;
        };
        ASSERT_TRUE(std::ranges::adjacent_find(segments, isBroken) == segments.end()) << layoutOf(segments);
        ASSERT_EQ(pool.getUsedSize(), used);
    }
}

// A scan for each call would take ten billion steps here.
TEST(MemoryPool, FindsAFitBehindFiftyThousandHoles)
{
    constexpr std::size_t kBlocks = 100000;
    HostPool pool{(kBlocks + 2) * 256};
    std::vector<void*> blocks(kBlocks);
    std::ranges::generate(blocks, [&] { return pool.allocate(256); });
    for (std::size_t index = 0; index < kBlocks; index += 2)
    {
        pool.deallocate(blocks[index], 256);
    }
    for (std::size_t round = 0; round < kBlocks / 2; ++round)
    {
        auto* const block = pool.allocate(512);
        ASSERT_EQ(block, static_cast<char*>(blocks.back()) + 256);
        pool.deallocate(block, 512);
    }
}

TEST(MemoryPool, GivesThreadsBlocksOfTheirOwn)
{
    HostPool pool{4096};
    std::vector<std::thread> threads;
    for (char mark = 1; mark <= 4; ++mark)
    {
        threads.emplace_back(
            [&pool, mark]
            {
                for (std::size_t step = 1; step < 1000; ++step)
                {
                    auto* const block = static_cast<char*>(pool.allocate(step));
                    std::memset(block, mark, step);
                    pool.trim();
                    EXPECT_EQ(std::count(block, block + step, mark), static_cast<std::ptrdiff_t>(step));
                    pool.deallocate(block, step);
                }
            });
    }
    std::ranges::for_each(threads, &std::thread::join);
    EXPECT_EQ(pool.getUsedSize(), 0U);
}

TEST(MemoryPool, LogsEachSegment)
{
    HostPool pool{1024};
    pool.allocate(1);
    auto const level = getLogLevel();
    setLogLevel(LogLevel::kDEBUG);
    testing::internal::CaptureStderr();
    pool.logSegments();
    setLogLevel(level);
    EXPECT_TRUE(containsAll(
        testing::internal::GetCapturedStderr(), {"offset 0: 256 bytes in use", "offset 256: 768 bytes free"}));
}

TEST(MemoryPool, SurvivesTheFailureOfEachDriverCallWithoutALeak)
{
    SKIP_UNLESS_STAND_IN("injects faults");
    auto const cycle = []
    {
        MemoryPool<PinnedAllocator> pool{1024};
        pool.deallocate(pool.allocate(1024), 1024);
        pool.trim();
        pool.allocate(2048);
    };
    cycle();
    auto const live = liveObjects();
    EXPECT_GT(failEachCallInTurn(cycle), 8U);
    EXPECT_EQ(liveObjects(), live);
}

template <typename Allocator>
void expectOneSharedPool(std::size_t (MemoryCounters::*counted)() const)
{
    auto& pool = PoolAllocator<Allocator>::getPool();
    auto const& counters = MemoryCounters::getInstance();
    auto const before = (counters.*counted)();
    pool.setChunkSize(kMiB);
    auto* const block = PoolAllocator<Allocator>{}.allocate(1000);
    EXPECT_EQ(PoolAllocator<Allocator>{}.getMemoryType(), Allocator::kMemoryType);
    EXPECT_EQ(getPointerInfo(block).type, Allocator::kMemoryType);
    EXPECT_EQ(pool.getUsedSize(), 1024U);
    EXPECT_EQ((counters.*counted)(), before + kMiB);
    EXPECT_EQ(counters.getPinnedPool(), 0U);
    PoolAllocator<Allocator>{}.deallocate(block, 1000);
    pool.trim();
    EXPECT_EQ((counters.*counted)(), before);
}

TEST(PoolAllocator, FrontsOnePoolOfAnyAllocatorAndCountsOnlyItsChunks)
{
    expectOneSharedPool<PinnedAllocator>(&MemoryCounters::getPinned);
    expectOneSharedPool<HostAllocator>(&MemoryCounters::getCpu);
    expectOneSharedPool<CudaAllocator>(&MemoryCounters::getGpu);
    expectOneSharedPool<UVMAllocator>(&MemoryCounters::getUVM);
}

} // namespace
} // namespace tensorhold::test
