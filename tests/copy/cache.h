#pragma once

#include "copy/region.h"
#include "tensorhold/copy/blocks.h"

#include <numeric>

namespace tensorhold::test
{

using Ids = std::vector<std::int32_t>;

enum class Layout : std::uint8_t
{
    kLAYER_FIRST,
    kBLOCK_FIRST,
    kPER_LAYER //!< Padded, with the layers in falling order.
};

inline constexpr std::array kLayouts{Layout::kLAYER_FIRST, Layout::kBLOCK_FIRST, Layout::kPER_LAYER};

struct Geometry
{
    std::int64_t layers;
    std::int64_t blocks;
    std::int64_t bytes;
    std::size_t offset = 0;
};

//! A paged cache of bytes in a region of its own.
struct Cache
{
    static constexpr std::int64_t kPadding = 16;

    Cache(Place place, Layout layout, Geometry const& size)
        : region{place, size.layers * size.blocks * (size.bytes + kPadding) + size.offset}
        , tensor{viewOf(layout, size)}
        , blocks{cacheOf(layout)}
    {
    }

    void expectBlocks(Cache const& from, Ids const& sourceIds, Ids const& destinationIds)
    {
        for (std::size_t index = 0; index < sourceIds.size(); ++index)
        {
            region.expectCopy(
                from.region, from.tensor.select(1, sourceIds[index]), tensor.select(1, destinationIds[index]));
        }
    }

    Region region;
    TensorRef tensor; //!< Of the shape (layers, blocks, bytes), whatever the layout.
    BlockCache blocks;

private:
    [[nodiscard]] TensorRef viewOf(Layout layout, Geometry const& size) const
    {
        auto const dense = [&](std::int64_t outer, std::int64_t inner, std::int64_t bytes) {
            return region.tensor(DataType::kUINT8, dims({outer, inner, bytes}), size.offset);
        };
        if (layout == Layout::kPER_LAYER)
        {
            return dense(size.layers, size.blocks, size.bytes + kPadding).narrow(2, 0, size.bytes).flip(0);
        }
        return layout == Layout::kLAYER_FIRST ? dense(size.layers, size.blocks, size.bytes)
                                              : dense(size.blocks, size.layers, size.bytes).permute({1, 0, 2});
    }

    [[nodiscard]] BlockCache cacheOf(Layout layout) const
    {
        if (layout != Layout::kPER_LAYER)
        {
            return layout == Layout::kLAYER_FIRST ? BlockCache::layerFirst(tensor)
                                                  : BlockCache::blockFirst(tensor.permute({1, 0, 2}));
        }
        std::vector<TensorRef> layers;
        for (std::int64_t layer = 0; layer < tensor.shape.d[0]; ++layer)
        {
            layers.push_back(tensor.select(0, layer));
        }
        return BlockCache::perLayer(layers);
    }
};

inline Ids idsFrom(std::int32_t first, std::size_t count)
{
    Ids ids(count);
    std::iota(ids.begin(), ids.end(), first);
    return ids;
}

} // namespace tensorhold::test
