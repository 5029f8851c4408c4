#pragma once

#include "copy/kernels/packedFormat.h"

namespace tensorhold::kernels
{

//! Writes only the bytes of `data` from `begin` to `end`. A launch has one block for each tile that has some of those.
struct UnpackArguments
{
    using Shared = EscapeCounts;

    std::byte const* packed;
    std::uint32_t packedBytes;
    std::byte* data;
    std::uint32_t bytes; //!< All that were packed.
    std::uint32_t begin;
    std::uint32_t end;

    [[nodiscard]] std::uint32_t countBlocks() const noexcept
    {
        return countTiles(end) - begin / kBackupTileBytes;
    }
};

//! Reads one thread's part of a payload of floats.
class FieldReader
{
public:
    TENSORHOLD_HOST_DEVICE FieldReader(std::byte const* payload, std::uint32_t thread)
        : mNextWord{payload + thread * sizeof(std::uint32_t)}
    {
    }

    //! The fields of the next word's values, with other bits above them.
    TENSORHOLD_HOST_DEVICE std::uint32_t next(FloatLayout layout)
    {
        if (mPendingBits < layout.getPackedWordBits())
        {
            mPending |= std::uint64_t{load<std::uint32_t>(mNextWord)} << mPendingBits;
            mNextWord += kThreads * sizeof(std::uint32_t);
            mPendingBits += 32;
        }
        auto const fields = static_cast<std::uint32_t>(mPending);
        mPending >>= layout.getPackedWordBits();
        mPendingBits -= layout.getPackedWordBits();
        return fields;
    }

private:
    std::byte const* mNextWord;
    std::uint64_t mPending{};
    std::uint32_t mPendingBits{};
};

//! The phases of unpacking one tile.
class TileUnpacker
{
public:
    TENSORHOLD_HOST_DEVICE TileUnpacker(UnpackArguments const& arguments, std::uint32_t tile)
        : mArguments{arguments}
        , mTile{tile}
        , mEntry{load<TileEntry>(arguments.packed + tile * sizeof(TileEntry))}
    {
    }

    TENSORHOLD_HOST_DEVICE bool hasFloats() const
    {
        return static_cast<std::uint32_t>(mEntry.form) < kFloatForms;
    }

    TENSORHOLD_HOST_DEVICE void writePlain(std::uint32_t thread) const
    {
        auto const word = mEntry.offset;
        for (std::uint32_t quad = 0; quad < kQuadsPerThread; ++quad)
        {
            if (auto const offset = offsetOfQuad(thread, quad); isWanted(offset))
            {
                write(offset,
                    mEntry.form == TileForm::kRAW ? load<Quad>(getPayload() + offset) : Quad{{word, word, word, word}});
            }
        }
    }

    // These two are unrolled for each form, so that a thread's loads are all under way at once.

    TENSORHOLD_HOST_DEVICE std::uint32_t countEscapes(std::uint32_t thread) const
    {
        std::uint32_t count = 0;
        withLayout(mEntry.form,
            [&](FloatLayout layout)
            {
                FieldReader reader{getPayload(), thread};
                auto const lowestCodeBits
                    = inEachLane(1U << (layout.mantissaBits + 1), layout.getPackedValueBits(), layout.valuesPerWord);
                TENSORHOLD_UNROLL
                for (std::uint32_t word = 0; word < kQuadsPerThread * 4; ++word)
                {
                    // An escape has all three bits of its code set.
                    auto const fields = reader.next(layout);
                    count += countBits(fields & (fields >> 1) & (fields >> 2) & lowestCodeBits);
                }
            });
        return count;
    }

    TENSORHOLD_HOST_DEVICE void writeFloats(std::uint32_t thread, std::uint32_t escapesBefore) const
    {
        withLayout(mEntry.form,
            [&](FloatLayout layout)
            {
                FieldReader reader{getPayload(), thread};
                auto const* nextEscape = getPayload() + layout.getFieldBytes() + escapesBefore;
                TENSORHOLD_UNROLL
                for (std::uint32_t quad = 0; quad < kQuadsPerThread; ++quad)
                {
                    Quad words;
                    TENSORHOLD_UNROLL
                    for (auto& word : words.at)
                    {
                        word = toWord(reader.next(layout), layout, nextEscape);
                    }
                    if (auto const offset = offsetOfQuad(thread, quad); isWanted(offset))
                    {
                        write(offset, words);
                    }
                }
            });
    }

private:
    //! Calls `visit` with the layout of a form of floats, all of which the compiler then knows.
    template <TileForm kForm = TileForm::kF32, typename Visit>
    TENSORHOLD_HOST_DEVICE static void withLayout(TileForm form, Visit const& visit)
    {
        constexpr auto kNext = static_cast<std::uint32_t>(kForm) + 1;
        if (form == kForm)
        {
            visit(FloatLayout::of(kForm));
        }
        else if constexpr (kNext < kFloatForms)
        {
            withLayout<static_cast<TileForm>(kNext)>(form, visit);
        }
    }

    TENSORHOLD_HOST_DEVICE static std::uint32_t inEachLane(std::uint32_t bits, std::uint32_t width, std::uint32_t lanes)
    {
        std::uint32_t word = 0;
        TENSORHOLD_UNROLL
        for (std::uint32_t lane = 0; lane < lanes; ++lane)
        {
            word |= bits << (lane * width);
        }
        return word;
    }

    TENSORHOLD_HOST_DEVICE static std::uint32_t countBits(std::uint32_t word)
    {
#ifdef __CUDA_ARCH__
        return __popc(word);
#else
        return static_cast<std::uint32_t>(__builtin_popcount(word));
#endif
    }

    //! Each value's fields first move to that value's lane of the word, so that one operation serves all the values.
    TENSORHOLD_HOST_DEVICE std::uint32_t toWord(
        std::uint32_t fields, FloatLayout layout, std::byte const*& nextEscape) const
    {
        auto const width = layout.getValueBits();
        auto const ones = inEachLane(1, width, layout.valuesPerWord);
        std::uint32_t lanes = 0;
        TENSORHOLD_UNROLL
        for (std::uint32_t value = 0; value < layout.valuesPerWord; ++value)
        {
            lanes |= lowBits(fields >> (value * layout.getPackedValueBits()), layout.getPackedValueBits())
                << (value * width);
        }
        auto const codes = (lanes >> (layout.mantissaBits + 1)) & (kEscape * ones);
        auto exponents = codes + mEntry.base * ones;
        TENSORHOLD_UNROLL
        for (std::uint32_t value = 0; value < layout.valuesPerWord; ++value)
        {
            if (auto const escape = kEscape << (value * width); (codes & escape) == escape)
            {
                exponents += (static_cast<std::uint32_t>(*nextEscape++) - mEntry.base - kEscape) << (value * width);
            }
        }
        auto const signBits = ones << layout.mantissaBits;
        return ((lanes & signBits) << layout.exponentBits) | (exponents << layout.mantissaBits)
            | (lanes & (signBits - ones));
    }

    TENSORHOLD_HOST_DEVICE std::byte const* getPayload() const
    {
        return mArguments.packed + countTableBytes(mArguments.bytes) + mEntry.offset;
    }

    TENSORHOLD_HOST_DEVICE bool isWanted(std::uint32_t offsetInTile) const
    {
        auto const offset = mTile * kBackupTileBytes + offsetInTile;
        return offset >= mArguments.begin && offset < mArguments.end;
    }

    TENSORHOLD_HOST_DEVICE void write(std::uint32_t offsetInTile, Quad const& quad) const
    {
        store(mArguments.data + (mTile * kBackupTileBytes + offsetInTile), quad);
    }

    UnpackArguments const& mArguments;
    std::uint32_t mTile;
    TileEntry mEntry;
};

//! `together(phase)` calls `phase(thread)` for each thread of the block, and returns when all have finished.
template <typename Together>
TENSORHOLD_HOST_DEVICE void runTogether(
    UnpackArguments const& arguments, std::uint32_t block, EscapeCounts& escapes, Together const& together)
{
    TileUnpacker const tile{arguments, arguments.begin / kBackupTileBytes + block};
    if (!tile.hasFloats())
    {
        together([&](std::uint32_t thread) { tile.writePlain(thread); });
        return;
    }
    together([&](std::uint32_t thread) { escapes.ofThread[thread] = tile.countEscapes(thread); });
    together([&](std::uint32_t thread) { escapes.sumGroups(thread); });
    together([&](std::uint32_t thread) { tile.writeFloats(thread, escapes.countBefore(thread)); });
}

} // namespace tensorhold::kernels
