#include "tensorhold/interop/cccl.h"

#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/gpu.h"
#include "support/resourceRef.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold::test
{
namespace
{

static_assert(!cuda::has_property<DevicePoolResource, cuda::mr::host_accessible>);

TEST(DevicePoolResource, AllocatesAndFreesInStreamOrderThroughAResourceRef)
{
    DevicePool pool;
    DevicePoolResource resource{pool};
    BlockedStream busy;
    CudaStream const other;
    auto* const block = allocateThrough(resource, kMiB, busy.get());
    EXPECT_EQ(pool.getStats().liveBytes, kMiB);
    freeThrough(resource, block, kMiB, busy.get());
    EXPECT_EQ(pool.getStats().liveBytes, 0U);
    EXPECT_NE(allocateThrough(resource, kMiB, other.get()), block);
}

TEST(DevicePoolResource, ABlockAllocatedWithoutAStreamIsReadyForAny)
{
    DevicePool pool;
    DevicePoolResource resource{pool};
    auto* const first = resource.allocate(64);
    StreamGate gate{StreamRef{}};
    resource.deallocate(first, 64);
    gate.releaseAfter();
    EXPECT_NE(resource.allocate(64), nullptr);
    EXPECT_TRUE(gate.isReleased());
}

TEST(DevicePoolResource, HasTheLaterNamesUnderEveryVersion)
{
    DevicePool pool;
    DevicePoolResource resource{pool};
    BlockedStream busy;
    auto* const ready = resource.allocate_sync(kKiB);
    auto* const ordered = resource.allocate(busy.get(), kMiB);
    EXPECT_EQ(pool.getStats().liveBytes, kMiB + kKiB);
    resource.deallocate(busy.get(), ordered, kMiB);
    resource.deallocate_sync(ready, kKiB);
    EXPECT_EQ(pool.getStats().liveBytes, 0U);
    EXPECT_NE(resource.allocate_sync(kMiB), ordered);
}

TEST(DevicePoolResource, RefusesAnAlignmentThatItCannotGive)
{
    DevicePool pool;
    DevicePoolResource resource{pool};
    EXPECT_THROW_WITH(resource.allocate(64, 512), Error, "512", "256");
    EXPECT_THROW_WITH(resource.allocate(64, 24), Error, "24", "power of two");
    EXPECT_THROW_WITH(resource.allocate(64, 0), Error, "alignment 0");
    EXPECT_EQ(pool.getStats().allocations, 0U);
}

TEST(DevicePoolResource, EqualsAnotherOfTheSamePool)
{
    DevicePool pool;
    EXPECT_TRUE(DevicePoolResource{} == DevicePoolResource{DevicePool::forDevice(0)});
    EXPECT_TRUE(DevicePoolResource{} != DevicePoolResource{pool});
}

TEST(DevicePoolResource, RefusesHostPages)
{
    DevicePool pool{{.pages = PageKind::kHOST}};
    EXPECT_THROW_WITH(DevicePoolResource{pool}, Error, "host pages");
    EXPECT_THROW_WITH(ThrustScratch(pool, {}), Error, "host pages");
}

TEST(ThrustScratch, ReusesItsStreamsMemoryWithoutWaiting)
{
    BlockedStream busy;
    ThrustScratch scratch{busy.stream()};
    auto* const block = scratch.allocate(1000);
    EXPECT_EQ(DevicePool::owning(block), &DevicePool::forDevice(0));
    scratch.deallocate(block, 1000);
    EXPECT_EQ(scratch.allocate(1000), block);
    scratch.deallocate(block, 1000);
}

} // namespace
} // namespace tensorhold::test
