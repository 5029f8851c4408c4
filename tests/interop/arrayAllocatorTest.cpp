#include "tensorhold/detail/interop/arrayAllocator.h"

#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "support/graph.h"

namespace tensorhold::test
{
namespace
{

class ArrayLibrary : public testing::Test
{
protected:
    void TearDown() override
    {
        EXPECT_TRUE(trimsToNothing(DevicePool::forDevice(0)));
    }

    [[nodiscard]] Span allocate(cudaStream_t stream)
    {
        auto* const hit = allocator.allocateIfHit(kLarge, 0, stream);
        return {hit != nullptr ? hit : allocator.allocate(kLarge, 0, stream), kLarge};
    }

    void free(Span block, cudaStream_t whileCurrent)
    {
        current = whileCurrent;
        allocator.free(block.data, 0);
    }

    cudaStream_t current{};
    detail::ArrayAllocator allocator{[this](int /*device*/) { return current; }};
};

TEST_F(ArrayLibrary, ABlockReturnsToItsStreamAtOnceAndToOthersBehindTheWholeDevice)
{
    CudaStream const first;
    CudaStream const second;
    for (auto* const own : {first.get(), cudaStream_t{}})
    {
        auto const block = allocate(own);
        BlockedStream unannounced;
        fill(block, 1, unannounced);
        free(block, second.get());
        auto const others = allocate(second.get());
        EXPECT_FALSE(block.overlaps(others));
        auto const again = allocate(own);
        EXPECT_EQ(again.data, block.data);
        free(others, nullptr);
        free(again, nullptr);
    }
}

TEST_F(ArrayLibrary, ABlockBehindAnotherStreamsIsAHitTheNextTime)
{
    CudaStream const own;
    for (auto* const stream : {cudaStream_t{}, own.get()})
    {
        free(allocate(stream), stream);
        auto* const hit = allocator.allocateIfHit(kLarge, 0, stream);
        ASSERT_NE(hit, nullptr);
        free({hit, kLarge}, stream);
    }
}

TEST_F(ArrayLibrary, AStreamForEachJobDoesNotFillTheCard)
{
    DevicePool::forDevice(0).resetPeaks();
    for (int job = 0; job < 200; ++job)
    {
        std::optional<CudaStream> stream{std::in_place};
        auto const block = allocate(stream->get());
        fill(block, 1, *stream);
        stream->synchronize();
        stream.reset();
        free(block, nullptr);
    }
    EXPECT_LE(DevicePool::forDevice(0).getStats().peakReservedBytes, 32 * kLarge);
}

TEST_F(ArrayLibrary, NorDoStreamsThatWereMadeInAdvance)
{
    DevicePool::forDevice(0).resetPeaks();
    for (std::vector<CudaStream> streams(96); !streams.empty(); streams.pop_back())
    {
        free(allocate(streams.back().get()), nullptr);
        require(cuCtxSynchronize());
    }
    EXPECT_LE(DevicePool::forDevice(0).getStats().peakReservedBytes, 48 * kLarge);
}

TEST_F(ArrayLibrary, ACaptureReusesItsOwnBlocksAndKeepsThemFromOthers)
{
    CudaStream const stream;
    CapturedGraph graph{stream};
    auto const scratch = allocate(stream.get());
    fill(scratch, 1, stream);
    free(scratch, stream.get());
    auto const output = allocate(stream.get());
    EXPECT_EQ(output.data, scratch.data);
    graph.end();
    free(output, nullptr);
    require(cuCtxSynchronize());
    auto const later = allocate(stream.get());
    EXPECT_FALSE(later.overlaps(output));
    free(later, nullptr);
    graph.reset();
}

} // namespace
} // namespace tensorhold::test
