// What tests/allocator cannot show: threads under the sanitizers, devices without virtual memory, and refusals.

#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tensorhold/detail/interop/framework/gpuAllocator.h"
#include "tensorhold/detail/interop/framework/pinnedCache.h"
#include "tensorhold/device/device.h"
#include "tensorhold/interop/handover.h"

#include <numeric>
#include <random>
#include <set>
#include <thread>

namespace tensorhold::test
{
namespace
{

namespace framework = detail::framework;

constexpr framework::PoolId kPool{0, 1};

thread_local cudaStream_t tCurrent{};

framework::Stream on(StreamRef stream)
{
    return {stream.get(), stream.getDevice()};
}

Span spanOf(framework::Allocation const& block)
{
    return {block.address, block.size};
}

struct Rig
{
    explicit Rig(PoolOptions const& options = {})
        : pool{options}
    {
        tCurrent = nullptr;
    }

    void routeAll(StreamRef stream, framework::PoolId id = kPool)
    {
        allocator.beginRoute(on(stream), id, [](cudaStream_t) { return true; });
    }

    void expectEmptyAfterTrim()
    {
        allocator.validate();
        allocator.trim();
        pool.validate();
        EXPECT_EQ(allocator.getStats(pool.getDevice()).reservedBytes[0].current, 0);
        EXPECT_TRUE(allocator.listSegments().empty());
    }

    DevicePool pool;
    framework::GpuAllocator allocator{[](int device) {
                                          return framework::Stream{tCurrent, device};
                                      },
        [this](int) -> DevicePool& { return pool; }};
};

TEST(FrameworkAllocator, KeepsABlockWithItsStreamUntilTheWholeDeviceIsDone)
{
    CudaStream const owner;
    CudaStream const third;
    BlockedStream consumer;
    Rig rig;
    auto const block = rig.allocator.allocate(kLarge, on(owner));
    filled(spanOf(block), 1, owner);
    rig.allocator.free(block.address);
    for (int attempt = 0; attempt < 3; ++attempt)
    {
        require(cuStreamSynchronize(owner.get()));
        filled(spanOf(rig.allocator.allocate(kLarge, on(third))), 2, third);
        filled({rig.pool.allocate(kLarge, third), kLarge}, 3, third);
        EXPECT_TRUE(holds(spanOf(block), 1));
    }
    EXPECT_EQ(rig.allocator.allocate(kLarge, on(owner)).address, block.address);
    consumer.release();
}

TEST(FrameworkAllocator, AHitAloneIsCountedAndLeavesAllElseUnchanged)
{
    CudaStream const stream;
    CudaStream const other;
    Rig rig;
    auto const requested = [&] { return rig.allocator.getStats(rig.pool.getDevice()).requestedBytes[0].current; };
    EXPECT_EQ(rig.allocator.allocateIfHit(kLarge, on(stream)), nullptr);
    auto* const block = rig.allocator.allocate(kLarge, on(stream)).address;
    EXPECT_FALSE(rig.allocator.freeIfHit(static_cast<std::byte*>(block) + 512));
    EXPECT_TRUE(rig.allocator.freeIfHit(block));
    EXPECT_FALSE(rig.allocator.freeIfHit(block));
    for (std::size_t const bytes : {std::size_t{0}, SIZE_MAX})
    {
        EXPECT_EQ(rig.allocator.allocateIfHit(bytes, on(stream)), nullptr);
    }
    EXPECT_EQ(requested(), 0);

    ASSERT_EQ(rig.allocator.allocateIfHit(kLarge - 7, on(stream)), block);
    rig.allocator.recordStream(block, on(other));
    EXPECT_FALSE(rig.allocator.freeIfHit(block));
    EXPECT_EQ(requested(), kLarge - 7);
    rig.allocator.free(block);

    auto* const foreign = rig.pool.allocate(kLarge, stream);
    EXPECT_FALSE(rig.allocator.freeIfHit(foreign));
    rig.pool.free(foreign, stream);
    rig.expectEmptyAfterTrim();
}

TEST(FrameworkAllocator, GivesAPrivatePoolBusyMemoryOnlyOnceItIsIdle)
{
    CudaStream const capturing;
    BlockedStream busy;
    Rig rig{{.limit = 2 * kLarge}};
    tCurrent = busy.get();
    rig.allocator.free(rig.allocator.allocate(2 * kLarge, on(busy)).address);
    rig.routeAll(capturing);
    CapturedGraph graph{capturing};
    busy.releaseAfter();
    auto const block = spanOf(rig.allocator.allocate(kLarge, on(capturing)));
    EXPECT_TRUE(busy.isReleased());
    fill(block, 1, capturing);
    graph.end();
    graph.launch(capturing);
    capturing.synchronize();
    EXPECT_TRUE(holds(block, 1));
}

TEST(FrameworkAllocator, KeepsAReleasedPoolsMemoryWhileAnyStreamRuns)
{
    CudaStream const stream;
    BlockedStream replaying;
    Rig rig;
    rig.routeAll(stream);
    auto const block = rig.allocator.allocate(kSmall, on(stream));
    rig.allocator.endRoute(0, kPool);
    rig.allocator.free(block.address);
    rig.allocator.releasePool(0, kPool);
    fill(spanOf(block), 1, replaying);
    replaying.releaseAfter();
    rig.expectEmptyAfterTrim();
    EXPECT_TRUE(replaying.isReleased());
}

TEST(FrameworkAllocator, AReleasedPoolGivesWayToAnyUserOfTheDevicesPool)
{
    CudaStream const stream;
    Rig rig{{.limit = 2 * kLarge}};
    rig.routeAll(stream);
    rig.allocator.free(rig.allocator.allocate(2 * kLarge, on(stream)).address);
    rig.allocator.endRoute(0, kPool);
    EXPECT_THROW(static_cast<void>(rig.pool.allocate(kLarge, stream)), OutOfMemory);
    rig.allocator.releasePool(0, kPool);
    rig.pool.free(rig.pool.allocate(kLarge, stream), stream);
    rig.expectEmptyAfterTrim();
}

TEST(FrameworkAllocator, AKeptOwnerGivesWayToAPrivatePoolAndItsDeleterMayAllocate)
{
    CudaStream const stream;
    Rig rig{{.limit = 2 * kLarge}};
    auto const kept = rig.allocator.allocate(2 * kLarge, on(stream));
    auto const deleter = [&](void const*)
    {
        rig.allocator.free(kept.address);
        rig.allocator.free(rig.allocator.allocate(kLarge, on(stream)).address);
    };
    keepUntilIdle({kept.address, deleter}, 0);
    rig.routeAll(stream);
    rig.allocator.free(rig.allocator.allocate(kLarge, on(stream)).address);
    EXPECT_EQ(rig.allocator.getStats(0).retries, 1);
    rig.allocator.releasePool(0, kPool);
    rig.expectEmptyAfterTrim();
}

TEST(FrameworkAllocator, RestoreFreesWhatCameAfterTheCheckpointAndRespectsAHold)
{
    CudaStream const stream;
    Rig rig;
    rig.routeAll(stream);
    auto const kept = rig.allocator.allocate(kLarge, on(stream));
    auto const dropped = rig.allocator.allocate(kLarge, on(stream));
    auto const checkpoint = rig.allocator.listLive(0, kPool);
    rig.allocator.free(dropped.address);
    auto const later = rig.allocator.allocate(2 * kLarge, on(stream));
    ASSERT_TRUE(spanOf(later).overlaps(spanOf(dropped)));

    EXPECT_EQ(rig.allocator.restore(0, kPool, checkpoint).size(), 2U);
    EXPECT_EQ(rig.allocator.find(spanOf(kept).at(1)).value().address, kept.address);
    EXPECT_EQ(rig.allocator.find(dropped.address).value().size, kLarge);
    EXPECT_EQ(rig.allocator.getStats(0).allocatedBytes[0].current, 2 * kLarge);
    EXPECT_EQ(rig.allocator.getTotals(0), std::pair(2 * kLarge, rig.pool.getStats().reservedBytes));

    auto const hold = framework::GpuAllocator::hold(dropped.address);
    rig.allocator.free(dropped.address);
    EXPECT_THROW_WITH(rig.allocator.restore(0, kPool, checkpoint), Error, "is held");
}

TEST(FrameworkAllocator, CountsAndListsEveryKindOfAllocationAlike)
{
    CudaStream const lasting;
    CudaStream const passing;
    Rig rig;
    auto& allocator = rig.allocator;
    void* const notTheFrameworks = rig.pool.allocate(kLarge, lasting);
    auto const context = std::make_shared<int>();
    // The second time, the first two are hits.
    for (std::int64_t round = 1; round <= 2; ++round)
    {
        std::vector blocks{allocator.allocate(100, on(lasting)), allocator.allocate(kLarge + 1, on(lasting)),
            allocator.allocate(200, on(lasting), context), allocator.allocate(300, {passing.get(), 0, false})};
        rig.routeAll(lasting);
        blocks.push_back(allocator.allocate(400, on(lasting)));
        allocator.endRoute(0, kPool);

        std::multiset<std::size_t> listed;
        for (auto const& segment : allocator.listSegments())
        {
            std::ranges::transform(
                segment.parts, std::inserter(listed, listed.end()), &framework::Segment::Part::requested);
        }
        for (auto const& block : blocks)
        {
            auto const found = allocator.find(spanOf(block).at(block.size - 1)).value();
            EXPECT_EQ(std::tuple(found.address, found.size, found.requested, found.stream.handle),
                std::tuple(block.address, block.size, block.requested, block.stream.handle));
            EXPECT_EQ(listed.count(block.requested), 1U);
            EXPECT_EQ(allocator.free(block.address).requested, block.requested);
            EXPECT_THROW_WITH(allocator.free(block.address), Error, "no live block");
        }
        auto const stats = allocator.getStats(0);
        auto const requested = stats.requestedBytes[0];
        constexpr std::int64_t kRequested = kLarge + 1001;
        EXPECT_EQ(std::tuple(requested.current, requested.peak, requested.added, requested.removed),
            std::tuple(0, kRequested, round * kRequested, round * kRequested));
        EXPECT_EQ(std::tuple(stats.allocations[1].peak, stats.allocatedBytes[1].peak, stats.allocatedBytes[2].peak),
            std::tuple(4, 4 * 512, kLarge + 512));
    }
    EXPECT_FALSE(allocator.find(notTheFrameworks));
    EXPECT_THROW_WITH(allocator.free(notTheFrameworks), Error, "allocated elsewhere");
    rig.pool.validate();
}

TEST(FrameworkAllocator, RefusesWhatDoesNotExist)
{
    Rig rig;
    int outside{};
    EXPECT_THROW_WITH(rig.allocator.free(&outside), Error, "no live block");
    EXPECT_THROW_WITH(rig.allocator.releasePool(0, kPool), Error, "no private pool (0, 1)");
    EXPECT_THROW_WITH(rig.allocator.endRoute(0, kPool), Error, "no requests");
    EXPECT_THROW_WITH(rig.allocator.retainPool(0, {}), Error, "ordinary memory");
    EXPECT_FALSE(rig.allocator.recordStream(&outside, {}));
    framework::PinnedCache host;
    EXPECT_THROW_WITH(host.free(&outside), Error, "no live pinned block");
    EXPECT_FALSE(host.recordStream(&outside, {}));
}

TEST(FrameworkAllocator, PrivatePoolsWorkWithoutVirtualMemory)
{
    SKIP_UNLESS_STAND_IN("alters a device");
    AlteredDevice const plain{{.virtualMemory = false}};
    common::setDevice(plain.device());
    Rig rig;
    framework::Stream const stream{nullptr, plain.device()};
    rig.allocator.beginRoute(stream, kPool, [](cudaStream_t) { return true; });
    for (std::size_t bytes = kSmall; bytes <= kLarge; bytes *= 4)
    {
        auto const block = rig.allocator.allocate(bytes, stream);
        EXPECT_TRUE(holds(filled(spanOf(block), 3, {}), 3));
        rig.allocator.free(block.address);
    }
    rig.allocator.endRoute(plain.device(), kPool);
    rig.allocator.releasePool(plain.device(), kPool);
    rig.expectEmptyAfterTrim();
}

TEST(FrameworkAllocator, ThreadsWithPoolsStreamsAndPinnedBlocksKeepTheirBytes)
{
    constexpr std::size_t kChecked = 256;
    std::array<CudaStream, 3> const streams;
    Rig rig;
    framework::PinnedCache host;
    auto const work = [&](unsigned index)
    {
        auto const& stream = streams[index];
        common::setDevice(0);
        tCurrent = stream.get();
        std::mt19937 random{index};
        std::vector<std::pair<framework::Allocation, std::uint8_t>> live;
        auto const drop = [&](std::size_t position)
        {
            auto const [block, byte] = live[position];
            live.erase(live.begin() + static_cast<std::ptrdiff_t>(position));
            stream.synchronize();
            EXPECT_TRUE(holds({block.address, kChecked}, byte));
            EXPECT_TRUE(holds({spanOf(block).at(block.size - kChecked), kChecked}, byte));
            rig.allocator.free(block.address);
        };
        for (int step = 0; step < 300; ++step)
        {
            framework::PoolId const pool{0, 1 + random() % 2};
            bool const isRouted = random() % 2 == 0;
            if (isRouted)
            {
                rig.allocator.beginRoute(on(stream), pool, [&stream](cudaStream_t s) { return s == stream.get(); });
            }
            auto const block = rig.allocator.allocate(1 + random() % (random() % 2 == 0 ? kSmall : kLarge), on(stream));
            if (isRouted)
            {
                rig.allocator.endRoute(0, pool);
                rig.allocator.releasePool(0, pool);
            }
            auto const byte = static_cast<std::uint8_t>(random());
            auto* const pinned = std::memset(host.allocate(kChecked).address, byte, kChecked);
            for (auto const offset : {std::size_t{0}, block.size - kChecked})
            {
                require(cuMemcpyAsync(
                    devicePointer(spanOf(block).at(offset)), devicePointer(pinned), kChecked, stream.get()));
            }
            EXPECT_TRUE(host.recordStream(pinned, on(stream)));
            host.free(pinned);
            EXPECT_TRUE(rig.allocator.recordStream(block.address, on(streams[random() % streams.size()])));
            live.emplace_back(block, byte);
            if (live.size() > 8)
            {
                drop(random() % live.size());
            }
            if (step % 50 == 49)
            {
                rig.allocator.validate();
                rig.allocator.trim();
                for (auto const& segment : rig.allocator.listSegments())
                {
                    EXPECT_EQ(segment.size,
                        std::accumulate(segment.parts.begin(), segment.parts.end(), std::size_t{0},
                            [](std::size_t sum, auto const& part) { return sum + part.size; }));
                }
            }
        }
        while (!live.empty())
        {
            drop(0);
        }
    };
    {
        std::array const threads{std::jthread{work, 0U}, std::jthread{work, 1U}, std::jthread{work, 2U}};
    }
    rig.expectEmptyAfterTrim();
    require(cuCtxSynchronize());
    host.trim();
    EXPECT_EQ(host.getStats().chunkBytes.current, 0);
}

} // namespace
} // namespace tensorhold::test
