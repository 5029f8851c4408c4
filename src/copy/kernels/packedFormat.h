#pragma once

#include "copy/kernels/tiles.h"

// Packed memory is a table with an entry for each tile, and then the tiles' payloads in any order.
//
// A tile of floats keeps each value's sign and mantissa, and has a code of three bits for its exponent: the distance
// from the tile's base, or kEscape. The payload is first these fields, each thread's as a stream of words interleaved
// with the others', and then the exponents that have escaped, a byte each, in the order of threads and values. That is
// lossless for any bits, so a wrong guess at the type only costs room. The format never leaves the process.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device functions

namespace tensorhold::kernels
{

//! The first five are floats.
enum class TileForm : std::uint8_t
{
    kF32,
    kBF16,
    kF16,
    kE4M3,
    kE5M2,
    kUNIFORM, //!< One word over and over, such as zeros. It has no payload.
    kRAW
};

inline constexpr std::uint32_t kFloatForms = 5;
inline constexpr std::uint32_t kCodeBits = 3;
inline constexpr std::uint32_t kEscape = (1U << kCodeBits) - 1;

struct alignas(8) TileEntry
{
    std::uint32_t offset; //!< Of the payload, from the end of the table. For kUNIFORM, the word.
    TileForm form;
    std::uint8_t base;
};

TENSORHOLD_HOST_DEVICE constexpr std::uint32_t roundUpToQuad(std::uint32_t bytes)
{
    constexpr std::uint32_t kQuadBytes = sizeof(Quad);
    return (bytes + kQuadBytes - 1) / kQuadBytes * kQuadBytes;
}

//! For `bytes` of memory. Their payloads never take more than those bytes.
TENSORHOLD_HOST_DEVICE constexpr std::uint32_t countTableBytes(std::uint32_t bytes)
{
    return roundUpToQuad(countTiles(bytes) * static_cast<std::uint32_t>(sizeof(TileEntry)));
}

TENSORHOLD_HOST_DEVICE constexpr std::uint32_t lowBits(std::uint32_t value, std::uint32_t count)
{
    return value & ((1U << count) - 1);
}

//! How the words of a tile divide into values, and those into fields.
struct FloatLayout
{
    std::uint32_t valuesPerWord;
    std::uint32_t exponentBits;
    std::uint32_t mantissaBits;

    TENSORHOLD_HOST_DEVICE static constexpr FloatLayout of(TileForm form)
    {
        switch (form)
        {
        case TileForm::kF32:
            return {1, 8, 23};
        case TileForm::kBF16:
            return {2, 8, 7};
        case TileForm::kF16:
            return {2, 5, 10};
        case TileForm::kE4M3:
            return {4, 4, 3};
        default:
            return {4, 5, 2};
        }
    }

    TENSORHOLD_HOST_DEVICE constexpr std::uint32_t getValueBits() const
    {
        return 1 + exponentBits + mantissaBits;
    }

    //! From the lowest: the mantissa, the sign and the code.
    TENSORHOLD_HOST_DEVICE constexpr std::uint32_t getPackedValueBits() const
    {
        return mantissaBits + 1 + kCodeBits;
    }

    TENSORHOLD_HOST_DEVICE constexpr std::uint32_t getPackedWordBits() const
    {
        return valuesPerWord * getPackedValueBits();
    }

    //! A payload without its escapes.
    TENSORHOLD_HOST_DEVICE constexpr std::uint32_t getFieldBytes() const
    {
        return kBackupTileBytes / 32 * getPackedWordBits();
    }

    TENSORHOLD_HOST_DEVICE constexpr std::uint32_t exponentOf(std::uint32_t word, std::uint32_t value) const
    {
        return lowBits(word >> (value * getValueBits() + mantissaBits), exponentBits);
    }

    //! Calls `visit` with this layout, whose number of values the compiler then knows.
    template <typename Visit>
    TENSORHOLD_HOST_DEVICE void specialise(Visit const& visit) const
    {
        withSize<4>(valuesPerWord,
            [&](auto count) {
                visit(FloatLayout{decltype(count)::value, exponentBits, mantissaBits});
            });
    }
};

//! Tells each thread of a block where its escapes begin. Each step is a phase of its own.
struct EscapeCounts
{
    static constexpr std::uint32_t kGroup = 16;

    std::uint32_t ofThread[kThreads];
    std::uint32_t ofGroup[kThreads / kGroup];

    TENSORHOLD_HOST_DEVICE void sumGroups(std::uint32_t thread)
    {
        if (thread < kThreads / kGroup)
        {
            std::uint32_t sum = 0;
            for (std::uint32_t index = 0; index < kGroup; ++index)
            {
                sum += ofThread[thread * kGroup + index];
            }
            ofGroup[thread] = sum;
        }
    }

    //! kThreads gives the total.
    TENSORHOLD_HOST_DEVICE std::uint32_t countBefore(std::uint32_t thread) const
    {
        std::uint32_t sum = 0;
        for (std::uint32_t group = 0; group < thread / kGroup; ++group)
        {
            sum += ofGroup[group];
        }
        for (auto index = thread - thread % kGroup; index < thread; ++index)
        {
            sum += ofThread[index];
        }
        return sum;
    }
};

} // namespace tensorhold::kernels

// NOLINTEND(modernize-avoid-c-arrays)
