#include "tensorhold/memory/allocators.h"

#include "mappings.h"
#include "support/expect.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/pinned.h"
#include "tensorhold/runtime/bufferManager.h"

#include <filesystem>
#include <limits>
#include <thread>
#include <utility>

namespace tensorhold::test
{
namespace
{

//! The counter of `type`, and its latest change.
std::pair<std::size_t, std::ptrdiff_t> counted(MemoryType type)
{
    auto const& counters = MemoryCounters::getInstance();
    switch (type)
    {
    case MemoryType::kGPU:
        return {counters.getGpu(), counters.getGpuDiff()};
    case MemoryType::kPINNED:
        return {counters.getPinned(), counters.getPinnedDiff()};
    case MemoryType::kUVM:
        return {counters.getUVM(), counters.getUVMDiff()};
    default:
        return {counters.getCpu(), counters.getCpuDiff()};
    }
}

template <typename Allocator>
void expectCountedBlock(Allocator allocator, MemoryType type)
{
    SCOPED_TRACE(getMemoryTypeName(type));
    auto const before = counted(type).first;
    auto* const block = allocator.allocate(1000);
    EXPECT_EQ(allocator.getMemoryType(), type);
    EXPECT_EQ(getPointerInfo(static_cast<char*>(block) + 999).type, type);
    EXPECT_EQ(counted(type), std::pair(before + 1000, std::ptrdiff_t{1000}));
    allocator.deallocate(block, 1000);
    allocator.deallocate(nullptr, 7);
    EXPECT_EQ(counted(type), std::pair(before, std::ptrdiff_t{-1000}));
    EXPECT_EQ(allocator.allocate(0), nullptr);
}

template <typename Allocator>
void expectSecondFreeThrows(Allocator allocator)
{
    auto* const block = allocator.allocate(1000);
    allocator.deallocate(block, 1000);
    auto const before = counted(Allocator::kMemoryType);
    EXPECT_THROW(allocator.deallocate(block, 1000), Error);
    EXPECT_EQ(counted(Allocator::kMemoryType), before);
}

//! Runs `check` on each allocator that makes one driver allocation for each block.
template <typename Check>
void forEachPlainAllocator(Check const& check)
{
    check(PinnedAllocator{});
    check(UVMAllocator{});
    check(CudaAllocator{});
}

TEST(Allocators, GiveTheirKindOfMemoryAndCountIt)
{
    auto const stream = std::make_shared<CudaStream>();
    expectCountedBlock(HostAllocator{}, MemoryType::kCPU);
    expectCountedBlock(PinnedAllocator{}, MemoryType::kPINNED);
    expectCountedBlock(UVMAllocator{}, MemoryType::kUVM);
    expectCountedBlock(CudaAllocator{}, MemoryType::kGPU);
    expectCountedBlock(CudaAllocatorAsync{stream}, MemoryType::kGPU);
    expectCountedBlock(CudaAllocatorAsync{stream, CudaMemPool::getPrimaryPoolForDevice(0)}, MemoryType::kGPU);
}

TEST(Allocators, RefuseASecondFree)
{
    auto const stream = std::make_shared<CudaStream>();
    forEachPlainAllocator([](auto allocator) { expectSecondFreeThrows(allocator); });
    expectSecondFreeThrows(CudaAllocatorAsync{stream});
    expectSecondFreeThrows(CudaAllocatorAsync{stream, CudaMemPool::getPrimaryPoolForDevice(0)});
}

TEST(Allocators, RefuseABlockOfAnotherKind)
{
    auto* const block = UVMAllocator{}.allocate(64);
    EXPECT_THROW_WITH(CudaAllocator{}.deallocate(block, 64), Error, "CudaAllocator", "not a live block");
    UVMAllocator{}.deallocate(block, 64);
}

TEST(Allocators, ALargeHeapBlockAsksForHugePages)
{
    if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage"))
    {
        GTEST_SKIP() << "this kernel has no transparent huge pages";
    }
    auto const before = mappedBytesWith("hg");
    auto* const block = HostAllocator{}.allocate(kGiB);
    EXPECT_GT(mappedBytesWith("hg"), before + kGiB / 2);
    HostAllocator{}.deallocate(block, kGiB);
}

TEST(Allocators, TheHeapThrowsBadAllocAndCountsNothing)
{
    auto const before = counted(MemoryType::kCPU);
    EXPECT_THROW_WITH(HostAllocator{}.allocate(std::numeric_limits<std::size_t>::max()), std::bad_alloc,
        "18446744073709551615 bytes");
    EXPECT_EQ(counted(MemoryType::kCPU), before);
}

TEST(Allocators, AFullDeviceThrowsOutOfMemoryAndTheNextRequestSucceeds)
{
    EXPECT_THROW_WITH(CudaAllocator{}.allocate(4096 * kGiB), OutOfMemory, "CudaAllocator", "4398046511104 bytes");
    expectCountedBlock(CudaAllocator{}, MemoryType::kGPU);
}

TEST(Allocators, ExhaustedPinnedMemoryThrowsOutOfMemoryAndTheNextRequestSucceeds)
{
    SKIP_UNLESS_STAND_IN("pinning all of a real host's memory would harm it");
    trimPinned(); // Otherwise a trim makes room, and the second try succeeds.
    InjectedFault const fault{1, "cuMemHostRegister", CUDA_ERROR_OUT_OF_MEMORY};
    EXPECT_THROW_WITH(PinnedAllocator{}.allocate(1000), OutOfMemory, "PinnedAllocator", "1000 bytes");
    expectCountedBlock(PinnedAllocator{}, MemoryType::kPINNED);
}

TEST(Allocators, SurviveTheFailureOfEachDriverCallWithoutALeak)
{
    SKIP_UNLESS_STAND_IN("injects faults");
    forEachPlainAllocator(
        [](auto allocator)
        {
            auto const cycle = [&] { allocator.deallocate(allocator.allocate(1000), 1000); };
            cycle();
            auto const live = liveObjects();
            auto const before = counted(allocator.getMemoryType()).first;
            EXPECT_GT(failEachCallInTurn(cycle), 4U);
            EXPECT_EQ(liveObjects(), live);
            EXPECT_EQ(counted(allocator.getMemoryType()).first, before);
        });
}

TEST(Allocators, LeaveACaptureInProgressUnharmed)
{
    CudaStream const stream;
    forEachPlainAllocator(
        [&](auto allocator)
        {
            auto* const older = allocator.allocate(1000);
            CapturedGraph graph{stream};
            auto* const newer = allocator.allocate(1000);
            EXPECT_EQ(getPointerInfo(newer).type, allocator.getMemoryType());
            allocator.deallocate(older, 1000);
            allocator.deallocate(newer, 1000);
            EXPECT_EQ(graph.tryEnd(), CUDA_SUCCESS);
        });
}

TEST(Allocators, FreeABlockWhateverDeviceIsCurrent)
{
    SKIP_UNLESS_DEVICES(2);
    common::setDevice(1);
    CudaAllocatorAsync async{std::make_shared<CudaStream>()};
    auto* const plain = CudaAllocator{}.allocate(64);
    common::setDevice(0);
    auto* const pooled = async.allocate(64);
    EXPECT_EQ(async.getDevice(), 1);
    EXPECT_EQ(getPointerInfo(plain).device, 1);
    EXPECT_EQ(getPointerInfo(pooled).device, 1);
    CudaAllocator{}.deallocate(plain, 64);
    async.deallocate(pooled, 64);
    EXPECT_EQ(getPointerInfo(plain).type, MemoryType::kCPU);
    EXPECT_EQ(common::getDevice(), 0);
}

TEST(PointerInfo, GivesAThreadNoContext)
{
    auto* const block = CudaAllocator{}.allocate(64);
    std::thread{[block]
        {
            EXPECT_EQ(getPointerInfo(block).type, MemoryType::kGPU);
            EXPECT_EQ(getPointerInfo(block).device, 0);
            EXPECT_EQ(getPointerInfo(&block).device, -1);
            CUcontext context{};
            require(cuCtxGetCurrent(&context));
            EXPECT_EQ(context, nullptr);
        }}
        .join();
    CudaAllocator{}.deallocate(block, 64);
}

TEST(CudaAllocatorAsync, DrawsOnTheDevicePoolUnlessGivenTheDrivers)
{
    auto const stream = std::make_shared<CudaStream>();
    auto const driverPool = CudaMemPool::getPrimaryPoolForDevice(0);
    CudaAllocatorAsync ours{stream};
    CudaAllocatorAsync drivers{stream, driverPool};
    auto* const first = ours.allocate(kMiB);
    auto* const second = drivers.allocate(kMiB);
    EXPECT_EQ(DevicePool::owning(first), &DevicePool::forDevice(0));
    EXPECT_EQ(DevicePool::owning(second), nullptr);
    EXPECT_EQ(driverPool->memoryPoolUsed(), kMiB);
    ours.deallocate(first, kMiB);
    drivers.deallocate(second, kMiB);
}

TEST(CudaAllocatorAsync, KeepsItsStreamThroughCopiesAndMoves)
{
    auto const stream = std::make_shared<CudaStream>();
    CudaAllocatorAsync original{stream};
    auto copy = original;
    auto moved = std::move(copy);
    EXPECT_EQ(original.getCudaStream(), stream);
    EXPECT_EQ(moved.getCudaStream(), stream);
    moved.deallocate(original.allocate(64), 64);
}

TEST(CudaAllocatorAsync, RefusesNullHandles)
{
    EXPECT_THROW_WITH(CudaAllocatorAsync{nullptr}, Error, "stream is null");
    EXPECT_THROW_WITH(CudaAllocatorAsync(std::make_shared<CudaStream>(), nullptr), Error, "CudaMemPool is null");
}

TEST(BorrowingAllocator, LendsItsPointerForWhatFitsAndCountsNothing)
{
    std::int64_t memory{};
    auto const before = counted(MemoryType::kCPU);
    CpuBorrowingAllocator allocator{&memory, sizeof(memory)};
    EXPECT_EQ(allocator.allocate(8), &memory);
    EXPECT_EQ(allocator.allocate(0), &memory);
    EXPECT_THROW(allocator.allocate(9), std::bad_alloc);
    allocator.deallocate(&memory, 8);
    EXPECT_EQ(counted(MemoryType::kCPU), before);
    EXPECT_THROW_WITH(GpuBorrowingAllocator(nullptr, 8), Error, "null", "8 bytes");
}

TEST(CudaMemPool, ThePrimaryPoolIsOneForEachDeviceAndNotTheDevicesOwn)
{
    auto const pool = CudaMemPool::getPrimaryPoolForDevice(0);
    ASSERT_NE(pool, nullptr);
    EXPECT_EQ(CudaMemPool::getPrimaryPoolForDevice(0), pool);
    CUmemoryPool other{};
    require(cuDeviceGetDefaultMemPool(&other, 0));
    EXPECT_NE(pool->getPool(), other);
    require(cuDeviceGetMemPool(&other, 0));
    EXPECT_NE(pool->getPool(), other);
    EXPECT_EQ(CudaMemPool::getPrimaryPoolForDevice(deviceCount()), nullptr);
    EXPECT_FALSE(CudaMemPool::supportsMemoryPool(-1));
}

TEST(CudaMemPool, ShrinksOnlyWhenTrimmed)
{
    auto const pool = CudaMemPool::getPrimaryPoolForDevice(0);
    auto const stream = std::make_shared<CudaStream>();
    CudaAllocatorAsync allocator{stream, pool};
    allocator.deallocate(allocator.allocate(kMiB), kMiB);
    stream->synchronize();
    EXPECT_GE(pool->memoryPoolReserved(), kMiB);
    EXPECT_EQ(pool->memoryPoolFree(), pool->memoryPoolReserved());
    allocator.deallocate(allocator.allocate(kMiB), kMiB);
    pool->memoryPoolTrimTo(0);
    EXPECT_EQ(pool->memoryPoolReserved(), 0U);
}

TEST(CudaMemPool, AShortageReleasesWhatWasKeptForAGraphAndTriesAgain)
{
    SKIP_UNLESS_STAND_IN("injects faults");
    auto const stream = std::make_shared<CudaStream>();
    CudaAllocatorAsync allocator{stream, CudaMemPool::getPrimaryPoolForDevice(0)};
    auto kept = BufferManager::gpuSync(kMiB);
    auto const* const address = kept->data();
    CapturedGraph graph{*stream};
    BufferManager{stream}.setZero(*kept);
    graph.end();
    kept.reset();
    graph.reset();
    ASSERT_EQ(getPointerInfo(address).type, MemoryType::kGPU);
    InjectedFault const fault{1, "cuMemAllocFromPoolAsync", CUDA_ERROR_OUT_OF_MEMORY};
    EXPECT_NO_THROW(allocator.deallocate(allocator.allocate(64), 64));
    EXPECT_EQ(getPointerInfo(address).type, MemoryType::kCPU);
}

TEST(CudaMemPool, OwnsItsHandle)
{
    EXPECT_THROW_WITH(CudaMemPool(nullptr, 0), Error, "null");
    SKIP_UNLESS_STAND_IN("counts live pools");
    auto const before = liveObjects().pools;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemoryPool handle{};
    require(cuMemPoolCreate(&handle, &properties));
    EXPECT_EQ(CudaMemPool(handle, 0).getPool(), handle);
    EXPECT_EQ(liveObjects().pools, before);
}

TEST(CudaMemPool, IsAbsentOnADeviceWithoutPools)
{
    SKIP_UNLESS_STAND_IN("alters a device");
    AlteredDevice const altered{{.memoryPools = false}};
    EXPECT_FALSE(CudaMemPool::supportsMemoryPool(altered.device()));
    EXPECT_EQ(CudaMemPool::getPrimaryPoolForDevice(altered.device()), nullptr);
}

} // namespace
} // namespace tensorhold::test
