// A device whose kernels cannot use the host's address of registered memory, as on WSL2.

#include "copy/cache.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tensorhold/memory/pinned.h"
#include "tensorhold/memory/pointerInfo.h"

#include <optional>

namespace tensorhold::test
{
namespace
{

class WithoutHostPointers : public WithCopyStream
{
protected:
    void SetUp() override
    {
        SKIP_UNLESS_STAND_IN("alters a device");
        common::setDevice(mAltered.emplace(DeviceTraits{.hostPointers = false}).device());
        mStream.emplace();
    }

    [[nodiscard]] static PinGuard guardOf(Region& region)
    {
        return {region.data(), region.model().size()};
    }

    std::optional<AlteredDevice> mAltered;
    std::optional<CudaStream> mStream;
};

TEST_F(WithoutHostPointers, TheStandInRefusesTheHostsAddressOfRegisteredMemory)
{
    Region region{Place::kCPU, 256};
    auto const guard = guardOf(region);
    auto address = devicePointer(region.data());
    EXPECT_EQ(cuMemsetD8(address, 1, 256), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(takeViolations().size(), 1U);
    require(cuPointerGetAttribute(&address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address));
    require(cuMemsetD8(address, 1, 256));
    require(cuCtxSynchronize());
    EXPECT_EQ(region.data()[255], 1);
}

TEST_F(WithoutHostPointers, APinnedBlockHasOneAddressOnTheHostAndInAnyKernel)
{
    auto const live = liveObjects().allocations;
    auto const pinned = getPinnedStats().bytes;
    {
        auto const block = BufferManager::pinned(kMiB);
        EXPECT_EQ(getPinnedStats().bytes, pinned + kMiB);
        require(cuMemsetD8(devicePointer(block->data()), 1, kMiB));
        require(cuCtxSynchronize());
        EXPECT_EQ(static_cast<char const*>(block->data())[kMiB - 1], 1);
    }
    EXPECT_EQ(getPinnedStats().bytes, pinned);
    EXPECT_EQ(liveObjects().allocations, live);
}

TEST_F(WithoutHostPointers, EveryKindOfCopyReachesPinnedAndGuardedMemory)
{
    forEachTransfer(routesAmong({Place::kCPU, Place::kPINNED, Place::kMANAGED, Place::kGPU}),
        [&](Route route, Transfer::Kind kind)
        {
            Transfer transfer{route, kind};
            auto const fromGuard = route.from == Place::kCPU ? guardOf(transfer.from) : PinGuard{};
            auto const toGuard = route.to == Place::kCPU ? guardOf(transfer.to) : PinGuard{};
            EXPECT_TRUE(transfer.works(*mStream));
        });
}

TEST_F(WithoutHostPointers, ARangeThatEndsBeyondAGuardIsPageable)
{
    Region region{Place::kCPU, 512};
    PinGuard const guard{region.data(), 256};
    EXPECT_EQ(getPointerInfo(region.data() + 1, 255).type, MemoryType::kPINNED);
    EXPECT_EQ(getPointerInfo(region.data() + 1, 256).type, MemoryType::kCPU);
}

TEST_F(WithoutHostPointers, ACapturedFillReachesGuardedMemory)
{
    constexpr std::int64_t kBytes = 5003;
    Region region{Place::kCPU, kBytes + 1};
    {
        auto const guard = guardOf(region);
        auto const tensor = region.tensor(DataType::kUINT8, dims({kBytes}), 1);
        CapturedGraph graph{*mStream};
        fill(tensor, 9, *mStream);
        graph.end();
        graph.launch(*mStream);
        finish(*mStream);
        graph.reset();
        region.expectFill(tensor, 9);
    }
    trimPinned();
    EXPECT_TRUE(region.isAsExpected());
}

TEST_F(WithoutHostPointers, BlocksMoveToAndFromAGuardedCache)
{
    Cache onGpu{Place::kGPU, Layout::kLAYER_FIRST, {3, 8, 256}};
    Region host{Place::kCPU, 3 * 8 * 256};
    auto const guard = guardOf(host);
    auto const tensor = host.tensor(DataType::kUINT8, dims({3, 8, 256}));
    auto const onHost = BlockCache::layerFirst(tensor);

    copyBlocks(onHost, Ids{5}, onGpu.blocks, Ids{2}, *mStream);
    onGpu.region.expectCopy(host, tensor.select(1, 5), onGpu.tensor.select(1, 2));
    copyBlocks(onGpu.blocks, Ids{7}, onHost, Ids{1}, *mStream);
    host.expectCopy(onGpu.region, onGpu.tensor.select(1, 7), tensor.select(1, 1));
    finish(*mStream);
    EXPECT_TRUE(onGpu.region.isAsExpected());
    EXPECT_TRUE(host.isAsExpected());
}

} // namespace
} // namespace tensorhold::test
