#include "copy/blocks/layers.h"
#include "copy/place.h"
#include "core/fail.h"
#include "core/shapeText.h"
#include "tensorhold/memory/sleep.h"

#include <functional>
#include <limits>
#include <numeric>
#include <string>
#include <utility>

namespace tensorhold
{
namespace
{

//! Layers are limited because the check for overlap compares every pair of them.
constexpr std::size_t kMostLayers = 4096;

//! Fixes the `layerAxes` axes from `axis` on at each of their indices.
void addLayers(TensorRef const& cache, int axis, int layerAxes, std::vector<TensorRef>& layers)
{
    if (layerAxes == 0)
    {
        layers.push_back(cache);
        return;
    }
    for (std::int64_t index = 0; index < cache.shape.d[axis]; ++index)
    {
        addLayers(cache.select(axis, index), axis, layerAxes - 1, layers);
    }
}

//! Such as "(layers, blocks, ...)".
std::string formatLayout(int firstLayerAxis, int layerAxes)
{
    std::string layers;
    if (layerAxes != 0)
    {
        layers = layerAxes == 1 ? "layers, " : std::to_string(layerAxes) + " layer axes, ";
    }
    return firstLayerAxis == 0 ? "(" + layers + "blocks, ...)" : "(blocks, " + layers + "...)";
}

BlockCache fromParts(std::span<TensorRef const> parts, int firstLayerAxis, int layerAxes)
{
    if (layerAxes < 0)
    {
        fail("BlockCache: the number of layer axes is 0 or more, not {}", layerAxes);
    }
    std::vector<TensorRef> layers;
    for (auto const& part : parts)
    {
        if (part.getSize() == 0 || layerAxes >= part.shape.nbDims)
        {
            fail("BlockCache: expected the layout {}, but the shape {} is empty or has too few axes",
                formatLayout(firstLayerAxis, layerAxes), formatShape(part.shape));
        }
        auto const* const extents = part.shape.d + firstLayerAxis;
        auto const count = std::accumulate(extents, extents + layerAxes, std::size_t{1}, std::multiplies{});
        if (layers.size() + count > kMostLayers)
        {
            fail("BlockCache: expected the layout {}, in which the shape {} brings the layers to {}, of at most {}; {}",
                formatLayout(firstLayerAxis, layerAxes), formatShape(part.shape), layers.size() + count, kMostLayers,
                kWithoutLayerAxis);
        }
        addLayers(part, firstLayerAxis, layerAxes, layers);
    }
    return BlockCache::perLayer(layers);
}

std::int64_t bytesOf(std::int64_t elements, TensorRef const& layer)
{
    auto const bits = elements * static_cast<std::int64_t>(common::getDTypeSizeInBits(layer.type));
    if (bits % 8 != 0)
    {
        fail("BlockCache: the blocks of a layer of {} with the shape {} and the strides {} are not whole bytes",
            getDataTypeInfo(layer.type).name, formatShape(layer.shape), formatShape(layer.strides));
    }
    return bits / 8;
}

} // namespace

BlockCache BlockCache::layerFirst(TensorRef const& cache, int layerAxes)
{
    return fromParts({&cache, 1}, 0, layerAxes);
}

BlockCache BlockCache::blockFirst(TensorRef const& cache, int layerAxes)
{
    return fromParts({&cache, 1}, 1, layerAxes);
}

BlockCache BlockCache::layerFirst(std::span<TensorRef const> parts, int layerAxes)
{
    return fromParts(parts, 0, layerAxes);
}

BlockCache BlockCache::blockFirst(std::span<TensorRef const> parts, int layerAxes)
{
    return fromParts(parts, 1, layerAxes);
}

BlockCache BlockCache::perLayer(std::span<TensorRef const> layers)
{
    if (layers.empty() || layers.size() > kMostLayers)
    {
        fail("BlockCache: there are {} layers, and there must be 1 to {}", layers.size(), kMostLayers);
    }
    BlockCache cache;
    for (auto const& layer : layers)
    {
        auto const index = cache.mLayers.size();
        layer.validate();
        auto const blocks = layer.shape.nbDims > 0 ? layer.shape.d[0] : 0;
        if (blocks == 0 || blocks > std::numeric_limits<std::int32_t>::max() || layer.getSize() == 0)
        {
            fail("BlockCache: layer {} has the shape {}, and must have 1 to 2^31 - 1 blocks that are not empty", index,
                formatShape(layer.shape));
        }
        auto const block = layer.select(0, 0);
        auto const bytes = bytesOf(static_cast<std::int64_t>(block.getSize()), layer);
        Layer const where{static_cast<std::byte*>(layer.data), blocks > 1 ? bytesOf(layer.strides.d[0], layer) : bytes};
        if (!block.isContiguous() || std::abs(where.blockStride) < bytes)
        {
            fail("BlockCache: the blocks of layer {}, of shape {} and strides {}, are not contiguous or overlap", index,
                formatShape(layer.shape), formatShape(layer.strides));
        }
        if (index == 0)
        {
            cache.mBlockCount = blocks;
            cache.mBlockBytes = static_cast<std::size_t>(bytes);
            cache.mType = layer.type;
        }
        else if (blocks != cache.mBlockCount || std::cmp_not_equal(bytes, cache.mBlockBytes)
            || layer.type != cache.mType)
        {
            fail("BlockCache: layer {} has {} blocks of {} bytes of {}, but layer 0 has {} of {} bytes of {}", index,
                blocks, bytes, getDataTypeInfo(layer.type).name, cache.mBlockCount, cache.mBlockBytes,
                getDataTypeInfo(cache.mType).name);
        }

        checkAwake("BlockCache", where.data);
        auto const place = findPlace(spanOf(cache, where), layer.memory, "BlockCache");
        if (place.is(MemoryType::kCPU))
        {
            fail("BlockCache: layer {} is pageable CPU memory; allocate it pinned, or pin all of it with one PinGuard",
                index);
        }
        if (index != 0 && (place.memory != cache.mMemory || place.device != cache.mDevice))
        {
            fail("BlockCache: layer {} is {} memory of device {}, but layer 0 is {} memory of device {}", index,
                getMemoryTypeName(place.memory), place.device, getMemoryTypeName(cache.mMemory), cache.mDevice);
        }
        cache.mMemory = place.memory;
        cache.mDevice = place.device;
        for (auto const& earlier : cache.mLayers)
        {
            if (mayOverlap(cache, earlier, cache, where))
            {
                fail("BlockCache: layers {} and {} overlap", &earlier - cache.mLayers.data(), index);
            }
        }
        cache.mLayers.push_back(where);
    }
    return cache;
}

} // namespace tensorhold
