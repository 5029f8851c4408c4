#include "convertBlocks.h"

#include "tensorhold/copy/copy.h"
#include "tensorhold/core/byteSize.h"

#include <numeric>
#include <string>
#include <vector>

namespace tensorhold::python
{
namespace
{

//! Of both buffers together, unless one block is larger.
constexpr std::size_t kBatchBytes = 32 * kMiB;

//! Layers, and elements in a block of each.
std::pair<std::int64_t, std::int64_t> extentsOf(BlockCache const& cache)
{
    return {std::ssize(cache.getLayers()), cache.getBlockBytes() * 8 / common::getDTypeSizeInBits(cache.getDataType())};
}

std::string describe(BlockCache const& cache)
{
    auto const [layers, elements] = extentsOf(cache);
    return std::to_string(layers) + " layers with blocks of " + std::to_string(elements) + " elements";
}

//! copyBlocks sees only one batch, so it would find a bad id after bytes have moved.
void checkIds(std::span<std::int64_t const> ids, BlockCache const& cache, std::string const& side, bool mayRepeat)
{
    std::vector<bool> seen(cache.getBlockCount());
    for (auto const id : ids)
    {
        bool const isInside = id >= 0 && id < cache.getBlockCount();
        if (!isInside || (seen[id] && !mayRepeat))
        {
            throw Error{"copy_blocks: the " + side + " id " + std::to_string(id)
                + (isInside ? " is repeated"
                            : " is out of range; that cache has " + std::to_string(seen.size()) + " blocks")};
        }
        seen[id] = true;
    }
}

} // namespace

void convertBlocks(BlockCache const& source, std::span<std::int64_t const> sourceIds, BlockCache const& destination,
    std::span<std::int64_t const> destinationIds, Queue const& queue)
{
    if (extentsOf(source) != extentsOf(destination))
    {
        throw Error{
            "copy_blocks: the source has " + describe(source) + ", but the destination has " + describe(destination)};
    }
    if (sourceIds.size() != destinationIds.size())
    {
        throw Error{"copy_blocks: there are " + std::to_string(sourceIds.size()) + " source ids, but "
            + std::to_string(destinationIds.size()) + " destination ids"};
    }
    checkIds(sourceIds, source, "source", true);
    checkIds(destinationIds, destination, "destination", false);
    if (sourceIds.empty())
    {
        return;
    }

    auto const [layers, elements] = extentsOf(source);
    auto const pairBytes = source.getLayers().size() * (source.getBlockBytes() + destination.getBlockBytes());
    std::vector<std::int64_t> slots(std::clamp<std::size_t>(kBatchBytes / pairBytes, 1, sourceIds.size()));
    std::iota(slots.begin(), slots.end(), 0);
    Shape const shape{3, {std::ssize(slots), layers, elements}};
    // Any stream outlasts these buffers, which are freed within the call.
    Queue const lasting{queue.stream, true};
    auto const before = Tensor::allocate(shape, source.getDataType(), MemoryType::kGPU, lasting);
    auto const after = Tensor::allocate(shape, destination.getDataType(), MemoryType::kGPU, lasting);
    auto const gathered = BlockCache::blockFirst(before.ref);
    auto const converted = BlockCache::blockFirst(after.ref);
    for (std::size_t first = 0; first < sourceIds.size(); first += slots.size())
    {
        auto const used = std::span{slots}.first(std::min(slots.size(), sourceIds.size() - first));
        copyBlocks(source, sourceIds.subspan(first, used.size()), gathered, used, queue.stream);
        copy(before.ref.narrow(0, 0, std::ssize(used)), after.ref.narrow(0, 0, std::ssize(used)), queue.stream,
            Conversion::kALLOWED);
        copyBlocks(converted, used, destination, destinationIds.subspan(first, used.size()), queue.stream);
    }
}

} // namespace tensorhold::python
