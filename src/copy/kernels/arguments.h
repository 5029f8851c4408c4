#pragma once

#include "copy/hostDevice.h"
#include "copy/pattern.h"
#include "tensorhold/core/dataType.h"

#include <cstddef>
#include <cstdint>

// Each kernel takes one of these by value, so a launch needs no memory of its own and can be captured as it is.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device functions

namespace tensorhold::kernels
{

inline constexpr std::uint32_t kThreads = 256;
//! Loads that a thread has in flight before its first store.
inline constexpr std::uint32_t kItemsPerThread = 4;
inline constexpr std::uint32_t kItemsPerBlock = kThreads * kItemsPerThread;
//! The most items in one launch, so that an item's index fits in 31 bits.
inline constexpr std::int64_t kMostItems = std::int64_t{1} << 30;
inline constexpr std::uint32_t kWidestWord = 16;

//! Divides numbers below 2^31 by multiplying.
struct Divisor
{
    std::uint32_t value;
    std::uint32_t factor;
    std::uint32_t shift;

    [[nodiscard]] static Divisor of(std::int64_t divisor) noexcept
    {
        auto const value = static_cast<std::uint32_t>(divisor);
        std::uint32_t const shift = 31 + (value == 1 ? 0 : 32 - __builtin_clz(value - 1));
        return {value, static_cast<std::uint32_t>(((std::uint64_t{1} << shift) + value - 1) / value), shift};
    }

    //! Returns the remainder, and leaves the quotient in `number`.
    TENSORHOLD_HOST_DEVICE std::uint32_t split(std::uint32_t& number) const
    {
        auto const quotient = static_cast<std::uint32_t>((std::uint64_t{number} * factor) >> shift);
        auto const remainder = number - quotient * value;
        number = quotient;
        return remainder;
    }
};

struct Ends
{
    std::byte const* source;
    std::byte* destination;
};

//! Items along axes, innermost first.
struct Walk
{
    static constexpr int kMostAxes = 9;

    struct Axis
    {
        std::int64_t source;
        std::int64_t destination;
        Divisor extent;
    };

    Ends first;
    std::uint32_t count;
    int rank;
    Axis axes[kMostAxes];

    TENSORHOLD_HOST_DEVICE Ends locate(std::uint32_t item) const
    {
        auto ends = first;
        TENSORHOLD_NO_UNROLL
        for (int axis = 0; axis < rank - 1; ++axis)
        {
            auto const index = axes[axis].extent.split(item);
            ends = {ends.source + index * axes[axis].source, ends.destination + index * axes[axis].destination};
        }
        return {ends.source + item * axes[rank - 1].source, ends.destination + item * axes[rank - 1].destination};
    }
};

//! An item is an aligned word.
struct WordArguments
{
    Walk walk;
    std::uint32_t wordBytes;
};

struct FillArguments
{
    Walk walk; //!< Its first axis is the run.
    std::uint32_t wordBytes;
    FillPattern pattern;
};

//! An item is kConvertedTogether elements, aligned as one, or else a single element at any address.
struct ConvertArguments
{
    static constexpr std::uint32_t kConvertedTogether = 4;

    Walk walk;
    DataType sourceType;
    DataType destinationType;
    std::uint32_t sourceBytes;
    std::uint32_t destinationBytes;
    bool isFloating;
    bool isVectorised;
};

//! An item is a square tile. The walk's first axis is adjacent in the destination, and its second in the source.
//! With `kAligned`, all rows on both sides are whole, aligned words of kWidestWord.
template <bool kAligned>
struct TransposeArguments
{
    Walk walk;
    std::int64_t rows;    //!< Elements along the first axis.
    std::int64_t columns; //!< Along the second.
    std::int64_t sourcePitch;
    std::int64_t destinationPitch;
    std::uint32_t elementBytes;

    //! Long enough for memory to run at its full rate, and short enough for a tile to fit in shared memory.
    TENSORHOLD_HOST_DEVICE static constexpr std::uint32_t tileSide(std::uint32_t elementBytes)
    {
        return elementBytes == 8 ? 32 : elementBytes <= (kAligned ? 2 : 1) ? 128 : 64;
    }

    //! The most rows by which a column of a tile begins before the tile.
    TENSORHOLD_HOST_DEVICE static constexpr std::uint32_t earlyRows(std::uint32_t elementBytes)
    {
        return kAligned ? 0 : kWidestWord / elementBytes - 1;
    }
};

struct BlockLayer
{
    Ends first;
    std::int64_t sourceStride;
    std::int64_t destinationStride;
};

//! An item is an aligned word of one block of one layer.
template <std::size_t kCapacity>
struct BlockArguments
{
    static constexpr std::size_t kMostLayers = 64;
    static constexpr std::size_t kMostPairs = kCapacity;

    std::uint32_t count;
    std::uint32_t wordBytes;
    Divisor wordsPerBlock;
    Divisor layerCount;
    BlockLayer layers[kMostLayers];
    std::int32_t sourceIds[kCapacity];
    std::int32_t destinationIds[kCapacity];

    TENSORHOLD_HOST_DEVICE Ends locate(std::uint32_t item) const
    {
        auto const offset = std::int64_t{wordsPerBlock.split(item)} * wordBytes;
        auto const& layer = layers[layerCount.split(item)];
        return {layer.first.source + sourceIds[item] * layer.sourceStride + offset,
            layer.first.destination + destinationIds[item] * layer.destinationStride + offset};
    }
};

// A launch takes longer the larger its arguments are, and they have at most 32,764 bytes.
using FewBlockArguments = BlockArguments<248>;
using ManyBlockArguments = BlockArguments<2048>;
static_assert(sizeof(FewBlockArguments) <= 4096 && sizeof(ManyBlockArguments) <= 32764);

} // namespace tensorhold::kernels

// NOLINTEND(modernize-avoid-c-arrays)
