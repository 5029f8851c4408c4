#include "copy/cache.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/graph.h"
#include "support/standIn.h"

#include <algorithm>
#include <random>

namespace tensorhold::test
{
namespace
{

class CopyBlocks : public WithCopyStream
{
protected:
    Ids scattered(std::size_t count, std::size_t blocks)
    {
        auto ids = idsFrom(0, blocks);
        std::ranges::shuffle(ids, mRandom);
        ids.resize(count);
        return ids;
    }

    testing::AssertionResult moves(Cache const& from, Ids const& sourceIds, Cache& to, Ids const& destinationIds)
    {
        to.expectBlocks(from, sourceIds, destinationIds);
        copyBlocks(from.blocks, sourceIds, to.blocks, destinationIds, stream);
        finish(stream);
        auto const result = to.region.isAsExpected();
        return result ? from.region.isAsExpected() : result;
    }

    template <typename Check>
    static void forEachLayoutPair(std::vector<Route> const& routes, Geometry const& size, Check const& check)
    {
        for (auto const route : routes)
        {
            for (auto const fromLayout : kLayouts)
            {
                for (auto const toLayout : kLayouts)
                {
                    SCOPED_TRACE(testing::Message{} << route << ", layout " << static_cast<int>(fromLayout) << " to "
                                                    << static_cast<int>(toLayout) << ", " << size.bytes << " bytes");
                    Cache from{route.from, fromLayout, size};
                    Cache to{route.to, toLayout, {size.layers, size.blocks + 1, size.bytes, size.offset / 2}};
                    check(from, to);
                }
            }
        }
    }

    static constexpr Route kUp{Place::kPINNED, Place::kGPU};
    static constexpr Route kDown{Place::kGPU, Place::kPINNED};
    static constexpr Route kWithin{Place::kGPU, Place::kGPU};

private:
    std::mt19937 mRandom{1};
};

TEST_F(CopyBlocks, MovesBlocksBetweenAnyTwoLayoutsAndMemories)
{
    forEachLayoutPair(routesAmong({Place::kPINNED_POOL, Place::kMANAGED, Place::kGPU}), {3, 12, 256},
        [&](Cache const& from, Cache& to)
        {
            EXPECT_TRUE(moves(from, scattered(7, 12), to, scattered(7, 13)));
            EXPECT_TRUE(moves(from, {2, 3, 4, 5, 5, 11, 10, 0}, to, {0, 1, 2, 4, 5, 6, 7, 12}));
            EXPECT_TRUE(moves(from, {}, to, {}));
        });
}

TEST_F(CopyBlocks, MovesBlocksOfAnySizeAndAlignment)
{
    for (auto const& size : {Geometry{2, 9, 1}, Geometry{1, 9, 37, 3}, Geometry{2, 9, 100, 8}, Geometry{2, 9, 64, 2},
             Geometry{2, 9, 4104}, Geometry{2, 5, 70'001, 1}})
    {
        forEachLayoutPair({kUp, kDown, kWithin}, size,
            [&](Cache const& from, Cache& to) {
                EXPECT_TRUE(moves(from, {4, 1, 2}, to, {0, 4, 5}));
            });
    }
}

TEST_F(CopyBlocks, MovesThousandsOfBlocksOrHundredsOfLayers)
{
    for (auto const route : {kUp, kDown, kWithin})
    {
        for (auto const& size : {Geometry{2, 9000, 16}, Geometry{261, 12, 48}, Geometry{130, 400, 1}})
        {
            Cache const from{route.from, Layout::kPER_LAYER, size};
            Cache to{route.to, route.to == Place::kGPU ? Layout::kBLOCK_FIRST : Layout::kLAYER_FIRST, size};
            auto const count = size.blocks * 11 / 12;
            EXPECT_TRUE(moves(from, scattered(count, size.blocks), to, scattered(count, size.blocks)))
                << route << ", " << size.layers << " layers";
        }
    }
}

TEST_F(CopyBlocks, MovesBlocksWithinOneCache)
{
    for (auto const place : {Place::kGPU, Place::kPINNED, Place::kMANAGED})
    {
        for (auto const layout : kLayouts)
        {
            Cache cache{place, layout, {3, 12, 80}};
            EXPECT_TRUE(moves(cache, {0, 1, 2, 2, 9}, cache, {3, 4, 5, 11, 7})) << place;
            EXPECT_TRUE(moves(cache, {6, 8, 0}, cache, {6, 8, 10})) << place;
        }
    }
}

TEST_F(CopyBlocks, LongRunsGoByDmaAndScatteredBlocksByOneKernel)
{
    SKIP_UNLESS_STAND_IN("counts calls");
    using Calls = std::array<std::uint64_t, 2>;
    for (auto const route : {kUp, kDown})
    {
        Cache const from{route.from, Layout::kBLOCK_FIRST, {2, 600, 4096}};
        Cache to{route.to, Layout::kBLOCK_FIRST, {2, 600, 4096}};
        auto const callsFor = [&](Ids const& sourceIds, Ids const& destinationIds)
        {
            auto const copies = callCount("cuMemcpyAsync");
            auto const launches = callCount("cuLaunchKernel");
            copyBlocks(from.blocks, sourceIds, to.blocks, destinationIds, stream);
            Calls const calls{callCount("cuMemcpyAsync") - copies, callCount("cuLaunchKernel") - launches};
            finish(stream);
            to.expectBlocks(from, sourceIds, destinationIds);
            EXPECT_TRUE(to.region.isAsExpected());
            return calls;
        };
        auto twoRuns = idsFrom(0, 512);
        std::rotate(twoRuns.begin(), twoRuns.begin() + 256, twoRuns.end());
        EXPECT_EQ(callsFor(twoRuns, idsFrom(50, 512)), (Calls{2, 0}));
        EXPECT_EQ(callsFor(scattered(100, 600), scattered(100, 600)), (Calls{0, 1}));
    }
}

TEST_F(CopyBlocks, LargeScatteredBlocksGoInBatchesOfTransfersWhereTheStreamAllows)
{
    for (auto const route : {kUp, kDown})
    {
        Cache const from{route.from, Layout::kLAYER_FIRST, {2, 140, 128 * kKiB}};
        Cache to{route.to, Layout::kLAYER_FIRST, {2, 140, 128 * kKiB}};
        auto const batchesFor = [&](StreamRef on, auto const& afterQueuing)
        {
            auto const sourceIds = scattered(130, 140);
            auto const destinationIds = scattered(130, 140);
            auto const before = onStandIn() ? callCount("cuMemcpyBatchAsync") : 0;
            copyBlocks(from.blocks, sourceIds, to.blocks, destinationIds, on);
            afterQueuing();
            require(cuCtxSynchronize());
            to.expectBlocks(from, sourceIds, destinationIds);
            EXPECT_TRUE(to.region.isAsExpected());
            return onStandIn() ? callCount("cuMemcpyBatchAsync") - before : 0;
        };
        BlockedStream late;
        EXPECT_EQ(batchesFor(late, [&] { late.release(); }), onStandIn() ? 2 : 0);
        EXPECT_EQ(batchesFor({}, [] {}), 0);
        CapturedGraph graph{stream};
        auto const replay = [&]
        {
            graph.end();
            graph.launch(stream);
        };
        EXPECT_EQ(batchesFor(stream, replay), 0);
    }
}

TEST_F(CopyBlocks, MovesLongRunsBetweenAnyTwoLayouts)
{
    auto ids = idsFrom(0, 17);
    ids.back() = 19;
    forEachLayoutPair({kUp, kDown}, {2, 20, 32 * kKiB},
        [&](Cache const& from, Cache& to) { EXPECT_TRUE(moves(from, ids, to, idsFrom(2, 17))); });
}

TEST_F(CopyBlocks, IsQueuedHasReadTheIdsAndKeepsAFreedCache)
{
    for (auto const route : {Route{Place::kPINNED_POOL, Place::kGPU}, kDown})
    {
        Cache from{route.from, Layout::kLAYER_FIRST, {2, 8, 64}};
        Cache to{route.to, Layout::kBLOCK_FIRST, {2, 8, 64}};
        ASSERT_TRUE(moves(from, {0, 2, 4}, to, {7, 5, 3}));
        std::vector<std::int64_t> sourceIds{5, 1, 3};
        std::vector<std::int64_t> destinationIds{0, 6, 2};
        StreamGate gate{stream};
        copyBlocks(from.blocks, sourceIds, to.blocks, destinationIds, stream);
        std::ranges::fill(sourceIds, 7);
        std::ranges::fill(destinationIds, 7);
        from.region.free();
        Region const next{route.from, from.region.model().size()};
        EXPECT_TRUE(to.region.isAsExpected()) << route;
        gate.release();
        finish(stream);
        to.expectBlocks(from, {5, 1, 3}, {0, 6, 2});
        EXPECT_TRUE(to.region.isAsExpected()) << route;
    }
}

TEST_F(CopyBlocks, KeepsEachLayerThatIsAnAllocationOfItsOwn)
{
    for (auto const route : {Route{Place::kPINNED_POOL, Place::kGPU}, kDown})
    {
        Cache to{route.to, Layout::kBLOCK_FIRST, {3, 8, 64}};
        std::vector<Region> regions;
        std::vector<TensorRef> layers;
        for (int layer = 0; layer < 3; ++layer)
        {
            layers.push_back(regions.emplace_back(route.from, 512).tensor(DataType::kUINT8, dims({8, 64})));
            to.region.expectCopy(regions.back(), layers.back(), to.tensor.select(0, layer));
        }
        StreamGate gate{stream};
        copyBlocks(BlockCache::perLayer(layers), idsFrom(0, 8), to.blocks, idsFrom(0, 8), stream);
        regions.clear();
        for (int layer = 0; layer < 3; ++layer)
        {
            regions.emplace_back(route.from, 512);
        }
        gate.release();
        finish(stream);
        EXPECT_TRUE(to.region.isAsExpected()) << route;
    }
}

TEST_F(CopyBlocks, WorksOnRawAndDefaultStreams)
{
    Cache from{Place::kPINNED, Layout::kLAYER_FIRST, {2, 8, 64}};
    Cache to{Place::kGPU, Layout::kBLOCK_FIRST, {2, 8, 64}};
    for (auto* const handle : {stream.get(), cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread})
    {
        from.region.scramble();
        to.expectBlocks(from, {5, 1}, {0, 6});
        copyBlocks(from.blocks, Ids{5, 1}, to.blocks, Ids{0, 6}, handle);
        finish(handle);
        EXPECT_TRUE(to.region.isAsExpected()) << "on stream " << handle;
    }
}

TEST_F(CopyBlocks, ServesACacheOnAnotherDeviceThanTheStream)
{
    SKIP_UNLESS_DEVICES(2);
    forEachLayoutPair(routesAmong({Place::kPINNED, Place::kOTHER_GPU}), {2, 8, 64},
        [&](Cache const& from, Cache& to) {
            EXPECT_TRUE(moves(from, {4, 1, 2}, to, {0, 4, 5}));
        });
}

TEST_F(CopyBlocks, AGraphReplaysItEvenAfterTheSourceWasFreed)
{
    for (auto const route : {Route{Place::kPINNED_POOL, Place::kGPU}, kDown})
    {
        for (auto const& size : {Geometry{2, 5000, 16}, Geometry{1, 2, kMiB}})
        {
            Cache from{route.from, Layout::kLAYER_FIRST, size};
            Cache to{route.to, Layout::kLAYER_FIRST, size};
            auto const sourceIds = scattered(size.blocks, size.blocks);
            auto const destinationIds = scattered(size.blocks, size.blocks);
            CapturedGraph graph{stream};
            copyBlocks(from.blocks, Ids{sourceIds}, to.blocks, Ids{destinationIds}, stream);
            graph.end();
            EXPECT_TRUE(moves(from, {1}, to, {0})) << route;
            from.region.scramble();
            from.region.free();
            Region const next{route.from, from.region.model().size()};
            graph.launch(stream);
            graph.reset();
            to.expectBlocks(from, sourceIds, destinationIds);
            EXPECT_TRUE(to.region.isAsExpected()) << route;
        }
    }
}

TEST_F(CopyBlocks, RefusesBadIdsBeforeAnyByteMoves)
{
    Cache const from{Place::kPINNED, Layout::kLAYER_FIRST, {2, 23, 64}};
    Cache const to{Place::kGPU, Layout::kBLOCK_FIRST, {2, 47, 64}};
    auto const run = [&](Ids const& sourceIds, Ids const& destinationIds)
    { copyBlocks(from.blocks, sourceIds, to.blocks, destinationIds, stream); };
    EXPECT_THROW_WITH(run({0, 1, 23}, {0, 1, 2}), Error, "23");
    EXPECT_THROW_WITH(run({0, 1, 31}, {0, 1, 2}), Error, "31", "23");
    EXPECT_THROW_WITH(run({0, 1, 2}, {0, 1, 59}), Error, "59", "47");
    EXPECT_THROW_WITH(run({0, -5}, {0, 1}), Error, "-5");
    EXPECT_THROW_WITH(run({0, 1}, {0, -6}), Error, "-6");
    EXPECT_THROW_WITH(run({0, 1, 2, 3}, {39, 1, 2, 39}), Error, "39");
    EXPECT_THROW_WITH(run({4, 4}, {39, 39}), Error, "39");
    EXPECT_THROW_WITH(run(idsFrom(0, 13), idsFrom(0, 17)), Error, "13", "17");
    std::vector<std::int64_t> const wide{0, (std::int64_t{1} << 32) + 1};
    EXPECT_THROW_WITH(copyBlocks(from.blocks, wide, to.blocks, wide, stream), Error, "4294967297");
    finish(stream);
    EXPECT_TRUE(to.region.isAsExpected());
}

TEST_F(CopyBlocks, RefusesABlockThatIsBothReadAndWritten)
{
    Cache const cache{Place::kGPU, Layout::kLAYER_FIRST, {2, 40, 64}};
    auto const run = [&](Ids const& sourceIds, BlockCache const& destination, Ids const& destinationIds)
    { copyBlocks(cache.blocks, sourceIds, destination, destinationIds, stream); };
    EXPECT_THROW_WITH(run({0, 37}, cache.blocks, {37, 2}), Error, "37");
    EXPECT_THROW_WITH(run({37, 0}, BlockCache::layerFirst(cache.tensor), {2, 37}), Error, "37");
    EXPECT_THROW(run({1, 2}, cache.blocks, {2, 1}), Error);
    EXPECT_THROW(run({0, 15}, BlockCache::layerFirst(cache.tensor.narrow(1, 10, 30)), {5, 20}), Error);
    finish(stream);
    EXPECT_TRUE(cache.region.isAsExpected());
}

TEST_F(CopyBlocks, ConvertsWhenAskedToBetweenCachesThatLieApart)
{
    Region from{Place::kGPU, 2 * 4 * 8 * sizeof(float)};
    Region to{Place::kPINNED, 2 * 5 * 8 * 2};
    from.scramble(DataType::kFLOAT);
    auto const source = from.tensor(DataType::kFLOAT, dims({2, 4, 8}));
    auto const destination = to.tensor(DataType::kBF16, dims({2, 5, 8}));
    auto const run = [&](TensorRef const& target, Conversion conversion)
    {
        copyBlocks(
            BlockCache::layerFirst(source), Ids{3, 0}, BlockCache::layerFirst(target), Ids{1, 2}, stream, conversion);
    };
    EXPECT_THROW_WITH(run(destination, Conversion::kNONE), Error, "Conversion::kALLOWED");
    EXPECT_THROW_WITH(run(from.tensor(DataType::kBF16, dims({2, 4, 8})), Conversion::kALLOWED), Error, "overlap");
    to.expectCopy(from, source.select(1, 3), destination.select(1, 1));
    to.expectCopy(from, source.select(1, 0), destination.select(1, 2));
    run(destination, Conversion::kALLOWED);
    finish(stream);
    EXPECT_TRUE(to.isAsExpected());
    EXPECT_TRUE(from.isAsExpected());
}

TEST_F(CopyBlocks, RefusesACacheThatWasMovedFrom)
{
    Cache cache{Place::kGPU, Layout::kLAYER_FIRST, {2, 4, 16}};
    auto const moved = std::move(cache.blocks);
    EXPECT_THROW_WITH(copyBlocks(cache.blocks, Ids{0}, cache.blocks, Ids{1}, stream), Error, "moved");
}

TEST_F(CopyBlocks, RefusesCachesThatDoNotMatch)
{
    Cache const from{Place::kGPU, Layout::kLAYER_FIRST, {13, 4, 96}};
    Region const to{Place::kGPU, 8 * kKiB};
    auto const run = [&](TensorRef const& destination)
    { copyBlocks(from.blocks, Ids{0}, BlockCache::layerFirst(destination), Ids{1}, stream); };
    EXPECT_THROW_WITH(run(to.tensor(DataType::kUINT8, dims({17, 4, 96}))), Error, "13", "17");
    EXPECT_THROW_WITH(run(to.tensor(DataType::kUINT8, dims({13, 4, 112}))), Error, "96", "112");
    EXPECT_THROW_WITH(run(to.tensor(DataType::kINT32, dims({13, 4, 24}))), Error, "uint8", "int32");
    if (deviceCount() > 1)
    {
        Cache const far{Place::kOTHER_GPU, Layout::kLAYER_FIRST, {13, 4, 96}};
        EXPECT_THROW_WITH(run(far.tensor), Error, "0", "1");
    }
    finish(stream);
    EXPECT_TRUE(to.isAsExpected());
}

} // namespace
} // namespace tensorhold::test
