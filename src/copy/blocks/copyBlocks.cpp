#include "copy/blocks/blockPairs.h"
#include "copy/gpu/gpuCopy.h"
#include "copy/gpu/scratch.h"
#include "copy/gpu/transferBatch.h"
#include "memory/residency/awakeScope.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/sparseMemory.h"

#include <algorithm>
#include <numeric>

namespace tensorhold
{
namespace
{

using kernels::BlockLayer;

//! Once the runs of adjacent blocks are this long on average, a DMA transfer for each is about as quick as a kernel.
constexpr std::int64_t kLeastDmaOnLink = 2 * kMiB;
constexpr std::int64_t kLeastDmaInDevice = 16 * kMiB;
//! From here on a batch of transfers is nearly as quick as a kernel, and takes far less from a running model.
constexpr std::int64_t kLeastDmaInBatch = 128 * kKiB;

//! A kernel's writes to the host hold up the model's own memory traffic, the more the more are in flight. This much
//! fills the link.
constexpr std::uint32_t kMostBytesInFlightToHost = 128 * kKiB;

enum class BlockRoute : std::uint8_t
{
    kWITHIN_GPU,
    kWITHIN_HOST,
    kTO_GPU,
    kTO_HOST
};

BlockRoute routeOf(BlockCache const& source, BlockCache const& destination) noexcept
{
    bool const isToHost = destination.getMemoryType() == MemoryType::kPINNED;
    if (source.getMemoryType() == MemoryType::kPINNED)
    {
        return isToHost ? BlockRoute::kWITHIN_HOST : BlockRoute::kTO_GPU;
    }
    return isToHost ? BlockRoute::kTO_HOST : BlockRoute::kWITHIN_GPU;
}

Reach reachOf(BlockRoute route) noexcept
{
    return route == BlockRoute::kWITHIN_GPU ? Reach::kDEVICE : Reach::kLINK;
}

//! Both caches' layers, with those that are adjacent in both as one.
struct Layers
{
    Layers(BlockCache const& source, BlockCache const& destination)
        : blockBytes{static_cast<std::int64_t>(source.getBlockBytes())}
    {
        for (std::size_t index = 0; index < source.getLayers().size(); ++index)
        {
            auto const from = source.getLayers()[index];
            auto const to = destination.getLayers()[index];
            all.push_back({{from.data, to.data}, from.blockStride, to.blockStride});
        }
        auto const areApart = [this](BlockLayer const& a, BlockLayer const& b)
        {
            return b.first.source != a.first.source + blockBytes
                || b.first.destination != a.first.destination + blockBytes || a.sourceStride != b.sourceStride
                || a.destinationStride != b.destinationStride;
        };
        if (std::ranges::adjacent_find(all, areApart) == all.end())
        {
            blockBytes *= std::ssize(all);
            all.resize(1);
        }
    }

    [[nodiscard]] bool haveAdjacentBlocks() const noexcept
    {
        return std::ranges::all_of(all,
            [this](BlockLayer const& layer)
            { return layer.sourceStride == blockBytes && layer.destinationStride == blockBytes; });
    }

    std::vector<BlockLayer> all;
    std::int64_t blockBytes;
};

//! Calls `visit(run)` for each run of pairs that is one range on both sides, until it returns false.
template <typename Visit>
bool forEachRun(BlockPairs pairs, bool canMerge, Visit const& visit)
{
    while (pairs.size() != 0)
    {
        std::size_t count = 1;
        while (canMerge && count < pairs.size() && pairs.sources[count] == pairs.sources[count - 1] + 1
            && pairs.destinations[count] == pairs.destinations[count - 1] + 1)
        {
            ++count;
        }
        if (!visit(pairs.takeFirst(count)))
        {
            return false;
        }
    }
    return true;
}

template <typename Arguments>
void launchBlocks(std::span<BlockLayer const> layers, BlockPairs pairs, std::int64_t blockBytes, std::uint32_t word,
    BlockRoute route, StreamScope const& scope)
{
    Arguments arguments;
    arguments.count = static_cast<std::uint32_t>(blockBytes / word * layers.size() * pairs.size());
    arguments.wordBytes = word;
    arguments.wordsPerBlock = kernels::Divisor::of(blockBytes / word);
    arguments.layerCount = kernels::Divisor::of(std::ssize(layers));
    std::ranges::copy(layers, arguments.layers);
    std::ranges::copy(pairs.sources, arguments.sourceIds);
    std::ranges::copy(pairs.destinations, arguments.destinationIds);
    auto const items
        = route == BlockRoute::kTO_HOST ? std::min(arguments.count, kMostBytesInFlightToHost / word) : arguments.count;
    launch(arguments, blocksFor(items), reachOf(route), scope);
}

void queueKernels(Layers layers, BlockPairs pairs, BlockRoute route, StreamScope const& scope)
{
    using Few = kernels::FewBlockArguments;
    using Many = kernels::ManyBlockArguments;
    static_assert(kLeastDmaInDevice * Many::kMostLayers <= kernels::kMostItems, "a launch takes at least one pair");

    if (needsKernelAddresses(reachOf(route), scope))
    {
        for (auto& layer : layers.all)
        {
            layer.first = toKernelAddresses(layer.first);
        }
    }
    auto bits = static_cast<std::uint64_t>(layers.blockBytes);
    for (auto const& layer : layers.all)
    {
        bits |= toDevicePointer(layer.first.source) | toDevicePointer(layer.first.destination)
            | static_cast<std::uint64_t>(layer.sourceStride | layer.destinationStride);
    }
    auto const word = widestWord(bits);
    for (std::span rest{layers.all}; !rest.empty();)
    {
        auto const some = rest.first(std::min(rest.size(), Many::kMostLayers));
        rest = rest.subspan(some.size());
        auto const most = std::min(Many::kMostPairs, kernels::kMostItems / (layers.blockBytes / word * some.size()));
        for (auto left = pairs; left.size() != 0;)
        {
            auto const batch = left.takeFirst(most);
            auto const launchBatch = batch.size() <= Few::kMostPairs ? launchBlocks<Few> : launchBlocks<Many>;
            launchBatch(some, batch, layers.blockBytes, word, route, scope);
        }
    }
}

void queueBlocks(BlockCache const& source, BlockCache const& destination, BlockPairs pairs, StreamScope const& scope)
{
    Layers layers{source, destination};
    bool const canMerge = layers.haveAdjacentBlocks();
    auto const haveRunsOf = [&](std::int64_t averageBytes)
    {
        auto runsLeft = layers.blockBytes * std::ssize(pairs.sources) / averageBytes;
        return forEachRun(pairs, canMerge, [&runsLeft](BlockPairs /*run*/) { return --runsLeft >= 0; });
    };
    auto const forEachTransfer = [&](auto const& transfer)
    {
        for (auto const& layer : layers.all)
        {
            forEachRun(pairs, canMerge,
                [&](BlockPairs run)
                {
                    transfer(layer.first.source + run.sources[0] * layer.sourceStride,
                        layer.first.destination + run.destinations[0] * layer.destinationStride,
                        layers.blockBytes * std::ssize(run.sources));
                    return true;
                });
        }
    };
    auto const route = routeOf(source, destination);
    bool const crossesLink = route == BlockRoute::kTO_GPU || route == BlockRoute::kTO_HOST;
    bool const hasGpuSide
        = source.getMemoryType() == MemoryType::kGPU || destination.getMemoryType() == MemoryType::kGPU;
    if (haveRunsOf(crossesLink ? kLeastDmaOnLink : kLeastDmaInDevice))
    {
        forEachTransfer(
            [&](std::byte const* from, std::byte* to, std::int64_t bytes)
            {
                queueCopy(CopyPlan::ofBytes(from, to, bytes), {source.getMemoryType(), source.getDevice()},
                    {destination.getMemoryType(), destination.getDevice()}, scope);
            });
    }
    else if (crossesLink && hasGpuSide && TransferBatch::worksOn(scope) && haveRunsOf(kLeastDmaInBatch))
    {
        TransferBatch batch{scope};
        forEachTransfer(
            [&batch](std::byte const* from, std::byte* to, std::int64_t bytes) { batch.add(from, to, bytes); });
        batch.flush();
    }
    else
    {
        queueKernels(std::move(layers), pairs, route, scope);
    }
}

//! Gathers a batch into GPU memory, converts it there and scatters it.
void queueConverted(BlockCache const& source, BlockCache const& destination, BlockPairs pairs, StreamScope const& scope)
{
    constexpr std::size_t kBatchBytes = 32 * kMiB;
    auto const layers = source.getLayers().size();
    auto const batch = std::clamp<std::size_t>(
        kBatchBytes / (layers * (source.getBlockBytes() + destination.getBlockBytes())), 1, pairs.size());
    Scratch const gathered{batch * layers * source.getBlockBytes(), scope};
    Scratch const converted{batch * layers * destination.getBlockBytes(), scope};
    std::vector<std::int32_t> allSlots(batch);
    std::iota(allSlots.begin(), allSlots.end(), 0);
    while (pairs.size() != 0)
    {
        auto const some = pairs.takeFirst(batch);
        auto const slots = std::span{allSlots}.first(some.size());
        Shape const shape{3, {std::ssize(slots), static_cast<std::int64_t>(layers), source.getBlockElements()}};
        auto const before = TensorRef::of(gathered.get(), source.getDataType(), shape);
        auto const after = TensorRef::of(converted.get(), destination.getDataType(), shape);
        queueBlocks(source, BlockCache::blockFirst(before), {some.sources, slots}, scope);
        copy(before, after, scope.getRef(), Conversion::kALLOWED);
        queueBlocks(BlockCache::blockFirst(after), destination, {slots, some.destinations}, scope);
    }
}

//! Throws Error if one of these blocks lies in sparse memory and lacks a page.
void checkBlocksCommitted(BlockCache const& cache, std::span<std::int32_t const> ids)
{
    for (auto const layer : cache.getLayers())
    {
        if (auto const memory = SparseMemory::containing(layer.data))
        {
            auto const first = layer.data - static_cast<std::byte*>(memory->data());
            std::vector<ByteRange> ranges(ids.size());
            std::ranges::transform(ids, ranges.begin(),
                [&](std::int32_t id) {
                    return ByteRange{static_cast<std::size_t>(first + id * layer.blockStride), cache.getBlockBytes()};
                });
            memory->checkCommitted("copyBlocks", ranges);
        }
    }
}

template <typename Id>
void copyById(BlockCache const& source, std::span<Id const> sourceIds, BlockCache const& destination,
    std::span<Id const> destinationIds, StreamRef stream, Conversion conversion)
{
    std::vector<std::int32_t> storage;
    auto const pairs = pairBlocks(source, sourceIds, destination, destinationIds, conversion, storage);
    if (pairs.size() == 0)
    {
        return;
    }
    std::vector<void const*> addresses;
    addresses.reserve(2 * source.getLayers().size());
    for (auto const* const cache : {&source, &destination})
    {
        std::ranges::transform(cache->getLayers(), std::back_inserter(addresses), &BlockCache::Layer::data);
    }
    AwakeScope const awake{"copyBlocks", addresses};
    if (detail::hasSparseMemory())
    {
        checkBlocksCommitted(source, pairs.sources);
        checkBlocksCommitted(destination, pairs.destinations);
    }
    StreamScope const scope{stream};
    auto const queue = source.getDataType() == destination.getDataType() ? queueBlocks : queueConverted;
    auto const announce = [&]
    {
        for (auto const* const cache : {&source, &destination})
        {
            for (auto const layer : cache->getLayers())
            {
                scope.announceUse(layer.data, cache->getMemoryType());
            }
        }
    };
    scope.queueUsing(announce,
        [&]
        {
            scope.onStreamOf(std::max(source.getDevice(), destination.getDevice()),
                [&](StreamScope const& local) { queue(source, destination, pairs, local); });
        });
}

} // namespace

void copyBlocks(BlockCache const& source, std::span<std::int32_t const> sourceIds, BlockCache const& destination,
    std::span<std::int32_t const> destinationIds, StreamRef stream, Conversion conversion)
{
    copyById(source, sourceIds, destination, destinationIds, stream, conversion);
}

void copyBlocks(BlockCache const& source, std::span<std::int64_t const> sourceIds, BlockCache const& destination,
    std::span<std::int64_t const> destinationIds, StreamRef stream, Conversion conversion)
{
    copyById(source, sourceIds, destination, destinationIds, stream, conversion);
}

} // namespace tensorhold
