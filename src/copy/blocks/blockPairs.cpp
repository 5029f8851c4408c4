#include "copy/blocks/blockPairs.h"

#include "copy/blocks/layers.h"
#include "copy/checkTypes.h"
#include "core/fail.h"

#include <algorithm>

namespace tensorhold
{
namespace
{

using Layer = BlockCache::Layer;

constexpr char const* kCacheLayouts
    = "A cache is read as (layers, blocks, ...) or, block first, as (blocks, layers, ...)";

//! A set of block ids, as bits in plain words. It has to be quick, since the GPU is idle while the ids are checked.
class IdSet
{
public:
    explicit IdSet(std::int64_t ids)
        : mWords(static_cast<std::size_t>(ids) / 64 + 1)
    {
    }

    [[nodiscard]] bool has(std::uint32_t id) const noexcept
    {
        return (mWords[id / 64] >> id % 64 & 1) != 0;
    }

    //! False if any was in the set already.
    template <typename Id>
    [[nodiscard]] bool addAll(std::span<Id const> ids) noexcept
    {
        auto* const words = mWords.data();
        std::uint64_t repeats = 0;
        for (auto const id : ids)
        {
            auto& word = words[static_cast<std::uint32_t>(id) / 64];
            auto const bit = std::uint64_t{1} << static_cast<std::uint32_t>(id) % 64;
            repeats |= word & bit;
            word |= bit;
        }
        return repeats == 0;
    }

    //! Returns whether it was in the set.
    bool flip(std::uint32_t id) noexcept
    {
        mWords[id / 64] ^= std::uint64_t{1} << id % 64;
        return !has(id);
    }

private:
    std::vector<std::uint64_t> mWords;
};

void checkCaches(BlockCache const& source, BlockCache const& destination, Conversion conversion)
{
    if (source.getLayers().empty() || destination.getLayers().empty())
    {
        fail("copyBlocks: a cache has been moved from");
    }
    checkTypes("copyBlocks", source.getDataType(), destination.getDataType(), conversion);
    if (source.getBlockElements() != destination.getBlockElements()
        || source.getLayers().size() != destination.getLayers().size())
    {
        fail("copyBlocks: the source has {} layers with blocks of {} elements, but the destination has {} with {}. "
             "{}; {}",
            source.getLayers().size(), source.getBlockElements(), destination.getLayers().size(),
            destination.getBlockElements(), kCacheLayouts, kWithoutLayerAxis);
    }
    if (source.getDevice() >= 0 && destination.getDevice() >= 0 && source.getDevice() != destination.getDevice())
    {
        fail("copyBlocks: the source is on device {}, but the destination is on device {}", source.getDevice(),
            destination.getDevice());
    }
}

template <typename Id>
void checkRange(std::span<Id const> ids, BlockCache const& cache, char const* side)
{
    auto const blocks = cache.getBlockCount();
    // An id or its distance to the last is negative exactly if it is out of range. This form vectorises.
    using Bits = std::make_unsigned_t<Id>;
    Bits signs = 0;
    for (auto const id : ids)
    {
        signs |= static_cast<Bits>(id) | (static_cast<Bits>(blocks - 1) - static_cast<Bits>(id));
    }
    if (static_cast<Id>(signs) < 0)
    {
        auto const bad = std::ranges::find_if(ids, [blocks](Id id) { return id < 0 || id >= blocks; });
        fail("copyBlocks: the {} id {} at position {} is out of range; that cache has {} blocks in {} layers. {}; {}",
            side, *bad, bad - ids.begin(), blocks, cache.getLayers().size(), kCacheLayouts, kWithoutLayerAxis);
    }
}

template <typename Id>
[[noreturn]] void failRepeated(std::span<Id const> ids, std::int64_t blocks)
{
    IdSet seen{blocks};
    auto const again = std::ranges::find_if(ids, [&seen](Id id) { return seen.flip(static_cast<std::uint32_t>(id)); });
    fail("copyBlocks: the destination id {} is repeated, at positions {} and {}", *again,
        std::ranges::find(ids, *again) - ids.begin(), again - ids.begin());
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

//! Checks for overlap by address. Ids cannot show it when the two caches describe the same memory differently.
void checkAddresses(BlockCache const& source, BlockCache const& destination, BlockPairs pairs)
{
    std::vector<std::byte const*> written;
    for (auto const layer : destination.getLayers())
    {
        for (auto const id : pairs.destinations)
        {
            written.push_back(layer.data + id * layer.blockStride);
        }
    }
    std::ranges::sort(written);
    auto const bytes = source.getBlockBytes();
    for (auto const layer : source.getLayers())
    {
        for (auto const id : pairs.sources)
        {
            auto const* const read = layer.data + id * layer.blockStride;
            if (auto const next = std::ranges::upper_bound(written, read - bytes);
                next != written.end() && *next < read + bytes)
            {
                fail("copyBlocks: the memory of source block {} is both read and written", id);
            }
        }
    }
}

//! Copies the pairs for which `keep(source, destination)` holds.
template <typename Id, typename Keep>
BlockPairs storePairs(std::span<Id const> sourceIds, std::span<Id const> destinationIds,
    std::vector<std::int32_t>& storage, Keep const& keep)
{
    storage.resize(2 * sourceIds.size());
    auto const sources = std::span{storage}.first(sourceIds.size());
    auto const destinations = std::span{storage}.last(sourceIds.size());
    std::size_t count = 0;
    for (std::size_t index = 0; index < sourceIds.size(); ++index)
    {
        sources[count] = static_cast<std::int32_t>(sourceIds[index]);
        destinations[count] = static_cast<std::int32_t>(destinationIds[index]);
        count += keep(sources[count], destinations[count]) ? 1 : 0;
    }
    return {sources.first(count), destinations.first(count)};
}

} // namespace

template <typename Id>
BlockPairs pairBlocks(BlockCache const& source, std::span<Id const> sourceIds, BlockCache const& destination,
    std::span<Id const> destinationIds, Conversion conversion, std::vector<std::int32_t>& storage)
{
    checkCaches(source, destination, conversion);
    if (sourceIds.size() != destinationIds.size())
    {
        fail("copyBlocks: there are {} source ids, but {} destination ids", sourceIds.size(), destinationIds.size());
    }
    checkRange(sourceIds, source, "source");
    checkRange(destinationIds, destination, "destination");
    IdSet written{destination.getBlockCount()};
    if (!written.addAll(destinationIds))
    {
        failRepeated(destinationIds, destination.getBlockCount());
    }

    bool const converts = source.getDataType() != destination.getDataType();
    auto const isSame = [](Layer a, Layer b) { return a.data == b.data && a.blockStride == b.blockStride; };
    if (!converts && std::ranges::equal(source.getLayers(), destination.getLayers(), isSame))
    {
        auto const pairs = storePairs(sourceIds, destinationIds, storage,
            [&written](std::int32_t from, std::int32_t to) { return from != to || !written.flip(to); });
        for (auto const id : pairs.sources)
        {
            if (id < destination.getBlockCount() && written.has(id))
            {
                fail("copyBlocks: block {} is both read and written", id);
            }
        }
        return pairs;
    }

    BlockPairs pairs;
    if constexpr (std::is_same_v<Id, std::int32_t>)
    {
        pairs = {sourceIds, destinationIds};
    }
    else
    {
        pairs = storePairs(sourceIds, destinationIds, storage, [](auto... /*ids*/) { return true; });
    }
    if (pairs.size() != 0 && mayShareMemory(source, destination))
    {
        if (converts)
        {
            fail("copyBlocks: caches of two types may not overlap");
        }
        checkAddresses(source, destination, pairs);
    }
    return pairs;
}

template BlockPairs pairBlocks(BlockCache const&, std::span<std::int32_t const>, BlockCache const&,
    std::span<std::int32_t const>, Conversion, std::vector<std::int32_t>&);
template BlockPairs pairBlocks(BlockCache const&, std::span<std::int64_t const>, BlockCache const&,
    std::span<std::int64_t const>, Conversion, std::vector<std::int32_t>&);

} // namespace tensorhold
