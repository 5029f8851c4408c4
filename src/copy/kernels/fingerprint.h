#pragma once

#include "copy/kernels/tiles.h"

// A tile's fingerprint is four NH hashes under independent keys. docs/design/sleep.md has the chance of a miss.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device functions

namespace tensorhold::kernels
{

inline constexpr std::uint32_t kHashes = 4;
inline constexpr std::uint32_t kFingerprintBytes = kHashes * sizeof(std::uint64_t);
inline constexpr std::uint32_t kKeyBytes = kHashes * kBackupTileBytes;

struct FingerprintArguments
{
    //! A block takes several tiles, so that it loads the key once for them all.
    static constexpr std::uint32_t kTilesPerBlock = 4;
    static constexpr std::uint32_t kSumsPerBlock = kTilesPerBlock * kHashes;

    struct Shared
    {
        std::uint64_t sums[kSumsPerBlock][kThreads];
        std::uint64_t earlier[kSumsPerBlock]; //!< What the sums are compared with.
    };

    std::byte const* data;
    std::uint32_t bytes;
    std::byte const* key;
    std::byte* fingerprints; //!< One for each tile.
    //! If null, the fingerprints are written. Otherwise they are compared, and a difference sets this word to 1.
    std::byte* hasChanged;
    bool trapsOnChange{}; //!< A difference also ends the context's work, as a failed assertion does.

    [[nodiscard]] std::uint32_t countBlocks() const noexcept
    {
        return (countTiles(bytes) + kTilesPerBlock - 1) / kTilesPerBlock;
    }
};

//! NH adds the key to each word modulo 2^32, and sums the products of pairs modulo 2^64.
TENSORHOLD_HOST_DEVICE std::uint64_t hashQuad(Quad const& data, Quad const& key)
{
    return std::uint64_t{data.at[0] + key.at[0]} * (data.at[1] + key.at[1])
        + std::uint64_t{data.at[2] + key.at[2]} * (data.at[3] + key.at[3]);
}

//! Where the fingerprints have the block's sum of that index, or null if the block has fewer.
TENSORHOLD_HOST_DEVICE std::byte* findSum(
    FingerprintArguments const& arguments, std::uint32_t firstTile, std::uint32_t index)
{
    bool const exists
        = index < FingerprintArguments::kSumsPerBlock && firstTile + index / kHashes < countTiles(arguments.bytes);
    return exists ? arguments.fingerprints + (firstTile * kHashes + index) * sizeof(std::uint64_t) : nullptr;
}

TENSORHOLD_HOST_DEVICE void hashOwnQuads(FingerprintArguments const& arguments, std::uint32_t firstTile,
    std::uint32_t thread, FingerprintArguments::Shared& shared)
{
    // This load crosses the link, so it starts before the work that can hide it.
    auto const* const place = arguments.hasChanged != nullptr ? findSum(arguments, firstTile, thread) : nullptr;
    auto const earlier = place != nullptr ? load<std::uint64_t>(place) : 0;
    std::uint64_t sums[FingerprintArguments::kSumsPerBlock]{};
    TENSORHOLD_NO_UNROLL
    for (std::uint32_t quad = 0; quad < kQuadsPerThread; ++quad)
    {
        auto const inTile = offsetOfQuad(thread, quad);
        // Zeros stand for what lies beyond the end. Only memory of equal length is ever compared.
        Quad data[FingerprintArguments::kTilesPerBlock]{};
        TENSORHOLD_UNROLL
        for (std::uint32_t tile = 0; tile < FingerprintArguments::kTilesPerBlock; ++tile)
        {
            if (auto const offset = (firstTile + tile) * kBackupTileBytes + inTile; offset < arguments.bytes)
            {
                data[tile] = load<Quad>(arguments.data + offset);
            }
        }
        TENSORHOLD_UNROLL
        for (std::uint32_t hash = 0; hash < kHashes; ++hash)
        {
            auto const key = load<Quad>(arguments.key + (hash * kBackupTileBytes + inTile));
            TENSORHOLD_UNROLL
            for (std::uint32_t tile = 0; tile < FingerprintArguments::kTilesPerBlock; ++tile)
            {
                sums[tile * kHashes + hash] += hashQuad(data[tile], key);
            }
        }
    }
    TENSORHOLD_UNROLL
    for (std::uint32_t index = 0; index < FingerprintArguments::kSumsPerBlock; ++index)
    {
        shared.sums[index][thread] = sums[index];
    }
    if (place != nullptr)
    {
        shared.earlier[thread] = earlier;
    }
}

//! `together(phase)` calls `phase(thread)` for each thread of the block, and returns when all have finished.
template <typename Together>
TENSORHOLD_HOST_DEVICE void runTogether(FingerprintArguments const& arguments, std::uint32_t block,
    FingerprintArguments::Shared& shared, Together const& together)
{
    constexpr auto kParts = kThreads / FingerprintArguments::kSumsPerBlock;
    auto const firstTile = block * FingerprintArguments::kTilesPerBlock;
    together([&](std::uint32_t thread) { hashOwnQuads(arguments, firstTile, thread, shared); });
    together(
        [&](std::uint32_t thread)
        {
            auto& row = shared.sums[thread / kParts];
            for (auto index = thread % kParts + kParts; index < kThreads; index += kParts)
            {
                row[thread % kParts] += row[index];
            }
        });
    together(
        [&](std::uint32_t thread)
        {
            auto* const place = findSum(arguments, firstTile, thread);
            if (place == nullptr)
            {
                return;
            }
            std::uint64_t sum = 0;
            for (std::uint32_t part = 0; part < kParts; ++part)
            {
                sum += shared.sums[thread][part];
            }
            if (arguments.hasChanged == nullptr)
            {
                store(place, sum);
            }
            else if (shared.earlier[thread] != sum)
            {
                store(arguments.hasChanged, std::uint32_t{1});
#ifdef __CUDA_ARCH__
                if (arguments.trapsOnChange)
                {
                    __threadfence_system();
                    __trap();
                }
#endif
            }
        });
}

} // namespace tensorhold::kernels

// NOLINTEND(modernize-avoid-c-arrays)
