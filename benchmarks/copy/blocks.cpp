#include "tensorhold/copy/blocks.h"

#include "data.h"
#include "harness.h"

#include <fmt/format.h>

#include <numeric>
#include <random>

namespace tensorhold::bench
{
namespace
{

constexpr std::size_t kPieces = 4096;

//! A cache that fills a buffer, and the ids of one transfer in it.
class Cache
{
public:
    //! With several layers, a cache on the GPU is layer-first and one on the host is block-first.
    Cache(IBuffer& buffer, std::size_t layers, std::size_t blockBytes, unsigned seed)
        : mData{static_cast<std::byte*>(buffer.data())}
        , mLayers{layers}
        , mBlocks{Workspace::kBytes / layers / blockBytes}
        , mBlockBytes{blockBytes}
        , mIsLayerFirst{layers == 1 || buffer.getMemoryType() == MemoryType::kGPU}
        , mCache{mIsLayerFirst
                  ? BlockCache::layerFirst(viewOf(buffer, DataType::kUINT8, {layers, mBlocks, blockBytes}))
                  : BlockCache::blockFirst(viewOf(buffer, DataType::kUINT8, {mBlocks, layers, blockBytes}))}
        , mIds(mBlocks)
        , mRandom{seed}
    {
        std::iota(mIds.begin(), mIds.end(), 0);
    }

    void drawIds()
    {
        for (std::size_t index = 0; index < kPieces / mLayers; ++index)
        {
            std::swap(mIds[index], mIds[index + mRandom() % (mBlocks - index)]);
        }
    }

    [[nodiscard]] std::span<std::int32_t const> getIds() const
    {
        return std::span{mIds}.first(kPieces / mLayers);
    }

    [[nodiscard]] BlockCache const& get() const
    {
        return mCache;
    }

    //! A piece is one of the drawn blocks in one layer.
    [[nodiscard]] std::size_t offsetOf(std::size_t piece) const
    {
        auto const block = static_cast<std::size_t>(mIds[piece / mLayers]);
        auto const layer = piece % mLayers;
        return (mIsLayerFirst ? layer * mBlocks + block : block * mLayers + layer) * mBlockBytes;
    }

    [[nodiscard]] std::vector<void*> getAddresses() const
    {
        std::vector<void*> addresses(kPieces);
        for (std::size_t piece = 0; piece < kPieces; ++piece)
        {
            addresses[piece] = mData + offsetOf(piece);
        }
        return addresses;
    }

private:
    std::byte* mData;
    std::size_t mLayers;
    std::size_t mBlocks;
    std::size_t mBlockBytes;
    bool mIsLayerFirst;
    BlockCache mCache;
    std::vector<std::int32_t> mIds; //!< A permutation of all blocks, with the drawn ones first.
    std::mt19937 mRandom;
};

//! Times the peer's batched copy. Building its lists of addresses is not timed.
double sampleBatch(Cache const& source, Cache const& destination, cudaStream_t stream)
{
    auto const sources = source.getAddresses();
    auto const destinations = destination.getAddresses();
    std::vector<std::size_t> const sizes(kPieces, source.get().getBlockBytes());
    cudaMemcpyAttributes attributes{};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    std::size_t firstPiece = 0;
    return byWallClock(stream,
        [&]
        {
            checkCuda(cudaMemcpyBatchAsync(destinations.data(), sources.data(), sizes.data(), kPieces, &attributes,
                          &firstPiece, 1, stream),
                "cudaMemcpyBatchAsync");
        })();
}

void checkPieces(Cache const& source, void const* sourceData, Cache const& destination, void const* destinationData)
{
    constexpr std::size_t kWidth = 8;
    for (std::size_t piece = 0; piece < kPieces; ++piece)
    {
        auto const first = source.offsetOf(piece) / kWidth;
        checkElements(
            static_cast<std::byte const*>(destinationData) + destination.offsetOf(piece),
            source.get().getBlockBytes() / kWidth, kWidth,
            [&](std::size_t index) { return elementAt(sourceData, first + index, kWidth); }, 8);
    }
}

//! The caller sets the name, the bytes and the references of `contest`. This sets the rest and runs it.
void runBlocks(Harness& harness, Contest contest, Buffers const& from, Buffers const& to, std::size_t layers,
    std::size_t blockBytes)
{
    auto const& space = harness.getWorkspace();
    Cache source{*from.source, layers, blockBytes, 1};
    Cache destination{*to.destination, layers, blockBytes, 2};
    auto const withNewIds = [&](Sampler const& sampler) -> Sampler
    {
        return [&, sampler]
        {
            source.drawIds();
            destination.drawIds();
            return sampler();
        };
    };
    contest.ours = withNewIds(byWallClock(space.stream->get(),
        [&] { copyBlocks(source.get(), source.getIds(), destination.get(), destination.getIds(), *space.stream); }));
    contest.check = [&]
    {
        space.poison(*to.destination, Workspace::kBytes);
        contest.ours();
        checkPieces(source, space.pinned.source->data(), destination, space.read(*to.destination, Workspace::kBytes));
    };
    contest.table = "4,096 scattered blocks, GB/s";
    contest.peerName = "cudaMemcpyBatchAsync";
    contest.peer = withNewIds([&] { return sampleBatch(source, destination, space.stream->get()); });
    contest.rounds = 7;
    harness.run(contest);
}

void runOverLink(Harness& harness, std::size_t layers, std::size_t blockBytes)
{
    auto& space = harness.getWorkspace();
    for (auto const direction : {kTO_GPU, kFROM_GPU})
    {
        auto const isUp = direction == kTO_GPU;
        auto const layout = layers == 1 ? "" : fmt::format(", {} layers", layers);
        runBlocks(harness,
            {.name = fmt::format("{} KiB blocks {} GPU{}", blockBytes / kKiB, isUp ? "to" : "from", layout),
                .bytes = kPieces * blockBytes,
                .references = {space.pinnedReference(direction)}},
            isUp ? space.pinned : space.gpu, isUp ? space.gpu : space.pinned, layers, blockBytes);
    }
}

void runWithinGpu(Harness& harness, std::size_t blockBytes)
{
    auto const& space = harness.getWorkspace();
    auto const bytes = kPieces * blockBytes;
    runBlocks(harness,
        {.name = fmt::format("{} KiB blocks within the GPU", blockBytes / kKiB),
            .bytes = 2 * bytes,
            .references = {byWallClock(space.stream->get(), [&] { space.memcpyAsync(space.gpu, space.gpu, bytes); })},
            .referenceBytes = 2 * bytes},
        space.gpu, space.gpu, 1, blockBytes);
}

} // namespace

void measureBlocks(Harness& harness)
{
    runOverLink(harness, 1, 4 * kKiB);
    runOverLink(harness, 1, 32 * kKiB);
    runOverLink(harness, 1, 256 * kKiB);
    runOverLink(harness, 32, 32 * kKiB);
    for (auto const blockBytes : {4 * kKiB, 32 * kKiB, 256 * kKiB})
    {
        runWithinGpu(harness, blockBytes);
    }
}

} // namespace tensorhold::bench
