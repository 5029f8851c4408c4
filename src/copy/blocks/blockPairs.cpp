#include "copy/blocks/blockPairs.h"

#include "copy/blocks/layers.h"
#include "core/fail.h"

#include <algorithm>

namespace tensorhold
{
namespace
{

using kernels::BlockPair;
using Layer = BlockCache::Layer;

void checkCaches(BlockCache const& source, BlockCache const& destination)
{
    if (source.getDataType() != destination.getDataType() || source.getBlockBytes() != destination.getBlockBytes()
        || source.getLayers().size() != destination.getLayers().size())
    {
        fail("copyBlocks: the source has {} layers with blocks of {} bytes of {}, but the destination has {} with {} "
             "bytes of {}",
            source.getLayers().size(), source.getBlockBytes(), getDataTypeInfo(source.getDataType()).name,
            destination.getLayers().size(), destination.getBlockBytes(),
            getDataTypeInfo(destination.getDataType()).name);
    }
    if (source.getDevice() >= 0 && destination.getDevice() >= 0 && source.getDevice() != destination.getDevice())
    {
        fail("copyBlocks: the source is on device {}, but the destination is on device {}", source.getDevice(),
            destination.getDevice());
    }
}

std::uint32_t checkId(std::int64_t id, std::size_t position, BlockCache const& cache, char const* side)
{
    if (id < 0 || id >= cache.getBlockCount()) [[unlikely]]
    {
        fail("copyBlocks: the {} id {} at position {} is out of range; that cache has {} blocks", side, id, position,
            cache.getBlockCount());
    }
    return static_cast<std::uint32_t>(id);
}

bool mayShareMemory(BlockCache const& source, BlockCache const& destination)
{
    return source.getMemoryType() == destination.getMemoryType()
        && std::ranges::any_of(source.getLayers(),
            [&](Layer read)
            {
                return std::ranges::any_of(destination.getLayers(),
                    [&](Layer written) { return mayOverlap(source, read, destination, written); });
            });
}

//! For two different descriptions of the same memory.
void checkAddresses(BlockCache const& source, BlockCache const& destination, std::span<BlockPair const> pairs)
{
    std::vector<std::byte const*> written;
    for (auto const layer : destination.getLayers())
    {
        for (auto const pair : pairs)
        {
            written.push_back(layer.data + pair.destination * layer.blockStride);
        }
    }
    std::ranges::sort(written);
    auto const bytes = source.getBlockBytes();
    for (auto const layer : source.getLayers())
    {
        for (auto const pair : pairs)
        {
            auto const* const read = layer.data + pair.source * layer.blockStride;
            if (auto const next = std::ranges::upper_bound(written, read - bytes);
                next != written.end() && *next < read + bytes)
            {
                fail("copyBlocks: the memory of source block {} is both read and written", pair.source);
            }
        }
    }
}

} // namespace

template <typename Id>
std::vector<BlockPair> pairBlocks(BlockCache const& source, std::span<Id const> sourceIds,
    BlockCache const& destination, std::span<Id const> destinationIds)
{
    checkCaches(source, destination);
    if (sourceIds.size() != destinationIds.size())
    {
        fail("copyBlocks: there are {} source ids, but {} destination ids", sourceIds.size(), destinationIds.size());
    }
    std::vector<BlockPair> pairs(sourceIds.size());
    std::vector<bool> isWritten(destination.getBlockCount());
    for (std::size_t index = 0; index < pairs.size(); ++index)
    {
        auto const pair = pairs[index] = {checkId(sourceIds[index], index, source, "source"),
            checkId(destinationIds[index], index, destination, "destination")};
        if (isWritten[pair.destination])
        {
            fail("copyBlocks: the destination id {} is repeated, at positions {} and {}", pair.destination,
                std::ranges::find(destinationIds, destinationIds[index]) - destinationIds.begin(), index);
        }
        isWritten[pair.destination] = true;
    }

    auto const isSame = [](Layer a, Layer b) { return a.data == b.data && a.blockStride == b.blockStride; };
    if (!std::ranges::equal(source.getLayers(), destination.getLayers(), isSame))
    {
        if (mayShareMemory(source, destination))
        {
            checkAddresses(source, destination, pairs);
        }
        return pairs;
    }
    for (auto const pair : pairs)
    {
        isWritten[pair.destination] = pair.source != pair.destination;
    }
    std::erase_if(pairs, [](BlockPair pair) { return pair.source == pair.destination; });
    for (auto const pair : pairs)
    {
        if (pair.source < isWritten.size() && isWritten[pair.source])
        {
            fail("copyBlocks: block {} is both read and written", pair.source);
        }
    }
    return pairs;
}

template std::vector<BlockPair> pairBlocks(
    BlockCache const&, std::span<std::int32_t const>, BlockCache const&, std::span<std::int32_t const>);
template std::vector<BlockPair> pairBlocks(
    BlockCache const&, std::span<std::int64_t const>, BlockCache const&, std::span<std::int64_t const>);

} // namespace tensorhold
