#include "copy/region.h"
#include "support/expect.h"
#include "tensorhold/copy/blocks.h"

namespace tensorhold::test
{
namespace
{

class BlockCacheLayout : public WithCopyStream
{
protected:
    //! The offset and the block stride of each layer.
    using Layers = std::vector<std::pair<std::int64_t, std::int64_t>>;

    [[nodiscard]] Layers layersOf(BlockCache const& cache) const
    {
        Layers layers;
        for (auto const& layer : cache.getLayers())
        {
            layers.emplace_back(layer.data - reinterpret_cast<std::byte*>(gpu.data()), layer.blockStride);
        }
        return layers;
    }

    [[nodiscard]] TensorRef halves(Shape const& shape, std::size_t offset = 0) const
    {
        return gpu.tensor(DataType::kHALF, shape, offset);
    }

    Region const gpu{Place::kGPU, 8 * kKiB};
};

TEST_F(BlockCacheLayout, LayerFirstDescribesItsTensor)
{
    auto const cache = BlockCache::layerFirst(halves(dims({2, 5, 4, 8})));
    EXPECT_EQ(layersOf(cache), (Layers{{0, 64}, {320, 64}}));
    EXPECT_EQ(cache.getBlockCount(), 5);
    EXPECT_EQ(cache.getBlockBytes(), 64U);
    EXPECT_EQ(cache.getDataType(), DataType::kHALF);
    EXPECT_EQ(cache.getMemoryType(), MemoryType::kGPU);
    EXPECT_EQ(cache.getDevice(), 0);
}

TEST_F(BlockCacheLayout, KeysAndValuesThatLieApartAreTwoLayers)
{
    EXPECT_EQ(layersOf(BlockCache::layerFirst(halves(dims({2, 2, 5, 8})), 2)),
        (Layers{{0, 16}, {80, 16}, {160, 16}, {240, 16}}));
    EXPECT_EQ(layersOf(BlockCache::blockFirst(halves(dims({5, 2, 2, 8})), 2)),
        (Layers{{0, 64}, {16, 64}, {32, 64}, {48, 64}}));
}

TEST_F(BlockCacheLayout, SeveralTensorsMayEachHaveLayerAxes)
{
    std::array const apart{halves(dims({2, 5, 8}), 1000), halves(dims({2, 5, 8}))};
    EXPECT_EQ(layersOf(BlockCache::layerFirst(apart)), (Layers{{1000, 16}, {1080, 16}, {0, 16}, {80, 16}}));
    std::array const together{halves(dims({5, 2, 8}), 1000), halves(dims({5, 2, 8}))};
    EXPECT_EQ(layersOf(BlockCache::blockFirst(together)), (Layers{{1000, 32}, {1016, 32}, {0, 32}, {16, 32}}));
}

TEST_F(BlockCacheLayout, EachLayerMayHaveAStrideOfItsOwn)
{
    std::array const layers{halves(dims({5, 8}), 1000), halves(dims({5, 12})).narrow(1, 2, 8)};
    EXPECT_EQ(layersOf(BlockCache::perLayer(layers)), (Layers{{1000, 16}, {4, 24}}));
}

TEST_F(BlockCacheLayout, PinnedMemoryHasNoDeviceAndPackedTypesCountInBytes)
{
    Region const pinned{Place::kPINNED_POOL, kKiB};
    auto const cache = BlockCache::blockFirst(pinned.tensor(DataType::kFP4, dims({5, 2, 32})));
    EXPECT_EQ(cache.getMemoryType(), MemoryType::kPINNED);
    EXPECT_EQ(cache.getDevice(), -1);
    EXPECT_EQ(cache.getBlockBytes(), 16U);
    EXPECT_THROW_WITH(BlockCache::blockFirst(pinned.tensor(DataType::kFP4, dims({5, 2, 3}))), Error, "fp4");
}

TEST_F(BlockCacheLayout, RefusesPageableMemory)
{
    Region const pageable{Place::kCPU, kKiB};
    EXPECT_THROW_WITH(BlockCache::layerFirst(pageable.tensor(DataType::kHALF, dims({2, 5, 8}))), Error, "pinned");
}

TEST_F(BlockCacheLayout, RefusesTooFewAxes)
{
    EXPECT_THROW_WITH(BlockCache::layerFirst(halves(dims({7}))), Error, "(7)");
    EXPECT_THROW_WITH(BlockCache::blockFirst(halves(dims({2, 5, 8})), 3), Error, "(2, 5, 8)");
    EXPECT_THROW_WITH(BlockCache::layerFirst(halves(dims({2, 5, 8})), -1), Error, "-1");
    EXPECT_THROW_WITH(BlockCache::perLayer(std::array{halves(dims({}))}), Error, "()");
    EXPECT_THROW_WITH(BlockCache::perLayer({}), Error, "layer");
}

TEST_F(BlockCacheLayout, RefusesABlockThatIsNotContiguous)
{
    auto const cache = halves(dims({2, 5, 4, 8}));
    EXPECT_THROW_WITH(BlockCache::layerFirst(cache.narrow(3, 0, 4)), Error, "contiguous");
    EXPECT_THROW_WITH(BlockCache::blockFirst(cache.permute({1, 0, 3, 2})), Error, "contiguous");
    EXPECT_THROW_WITH(BlockCache::layerFirst(cache.flip(3)), Error, "contiguous");
}

TEST_F(BlockCacheLayout, RefusesBlocksThatOverlap)
{
    auto const shape = dims({2, 5, 8});
    for (auto const& strides :
        {dims({40, 0, 1}), dims({40, 7, 1}), dims({0, 8, 1}), dims({32, 8, 1}), dims({4, 16, 1})})
    {
        EXPECT_THROW_WITH(BlockCache::layerFirst(gpu.tensor(DataType::kHALF, shape, strides, 0)), Error, "overlap")
            << strides;
    }
    for (std::size_t const offset : {0, 16, 78})
    {
        std::array const layers{halves(dims({5, 8})), halves(dims({5, 8}), 1000), halves(dims({5, 8}), offset)};
        EXPECT_THROW_WITH(BlockCache::perLayer(layers), Error, "overlap") << offset;
    }
}

TEST_F(BlockCacheLayout, LayersMayInterleave)
{
    auto const cache = halves(dims({5, 2, 8}));
    std::array const layers{cache.select(1, 1), cache.select(1, 0)};
    EXPECT_EQ(layersOf(BlockCache::perLayer(layers)), (Layers{{16, 32}, {0, 32}}));
}

TEST_F(BlockCacheLayout, RefusesLayersThatDiffer)
{
    Region const pinned{Place::kPINNED, kKiB};
    auto const beside = [&](TensorRef const& other) { return std::array{halves(dims({5, 8}), 1000), other}; };
    EXPECT_THROW_WITH(BlockCache::perLayer(beside(halves(dims({6, 8})))), Error, "5", "6 blocks");
    EXPECT_THROW_WITH(BlockCache::perLayer(beside(halves(dims({5, 9})))), Error, "16 bytes", "18 bytes");
    EXPECT_THROW_WITH(BlockCache::perLayer(beside(gpu.tensor(DataType::kINT16, dims({5, 8})))), Error, "int16");
    EXPECT_THROW_WITH(BlockCache::perLayer(beside(pinned.tensor(DataType::kHALF, dims({5, 8})))), Error, "PINNED");
}

} // namespace
} // namespace tensorhold::test
