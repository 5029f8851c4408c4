#pragma once

#include "copy/plan.h"
#include "tensorhold/copy/blocks.h"

namespace tensorhold
{

//! Ends the messages that a missing layer axis leads to, since the blocks are then taken for layers.
inline constexpr char const* kWithoutLayerAxis = "a tensor (blocks, ...) of one layer needs the layer axes set to 0";

//! For a cache with at least one block.
[[nodiscard]] inline ByteSpan spanOf(BlockCache const& cache, BlockCache::Layer layer) noexcept
{
    auto const reach = (cache.getBlockCount() - 1) * layer.blockStride;
    return {layer.data + std::min<std::int64_t>(reach, 0),
        std::abs(reach) + static_cast<std::int64_t>(cache.getBlockBytes())};
}

//! Whether two layers share a byte. Exact where their strides and block sizes are equal; otherwise true
//! if their spans overlap.
[[nodiscard]] inline bool mayOverlap(BlockCache const& firstCache, BlockCache::Layer first,
    BlockCache const& secondCache, BlockCache::Layer second) noexcept
{
    if (!spanOf(firstCache, first).overlaps(spanOf(secondCache, second)))
    {
        return false;
    }
    auto const stride = std::abs(first.blockStride);
    if (stride == 0 || stride != std::abs(second.blockStride)
        || firstCache.getBlockBytes() != secondCache.getBlockBytes())
    {
        return true;
    }
    auto const phase = std::abs(first.data - second.data) % stride;
    return std::min(phase, stride - phase) < static_cast<std::int64_t>(firstCache.getBlockBytes());
}

} // namespace tensorhold
