#pragma once

#include "copy/kernels/packedFormat.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device functions

namespace tensorhold::kernels
{

//! A launch has one block for each tile.
struct PackArguments
{
    struct Shared
    {
        std::uint32_t histograms[kFloatForms][kThreads]; //!< Of the exponents in a sample, if it is read as each form.
        EscapeCounts escapes;
        std::uint32_t bestGuess;
        bool isMixed;
        TileEntry entry;
    };

    std::byte const* data;
    std::uint32_t bytes;
    std::byte* packed;
    //! A word on the GPU that hands out room for payloads. It goes on counting from one launch to the next.
    std::byte* cursor;
    std::uint32_t cursorAtStart;
    std::byte* payloadBytes; //!< Gets a word for each tile.
};

// The host runs a kernel's threads one after another, and so needs no atomics.

TENSORHOLD_HOST_DEVICE std::uint32_t fetchAndAdd(std::uint32_t& word, std::uint32_t amount)
{
#ifdef __CUDA_ARCH__
    return atomicAdd(&word, amount);
#else
    word += amount;
    return word - amount;
#endif
}

TENSORHOLD_HOST_DEVICE void lowerTo(std::uint32_t& word, std::uint32_t value)
{
#ifdef __CUDA_ARCH__
    atomicMin(&word, value);
#else
    word = value < word ? value : word;
#endif
}

//! The phases of packing one tile.
class TilePacker
{
public:
    TENSORHOLD_HOST_DEVICE TilePacker(PackArguments const& arguments, std::uint32_t tile, PackArguments::Shared& shared)
        : mArguments{arguments}
        , mShared{shared}
        , mTile{tile}
        , mData{arguments.data + std::size_t{tile} * kBackupTileBytes}
        , mBytes{arguments.bytes / kBackupTileBytes > tile ? kBackupTileBytes : arguments.bytes % kBackupTileBytes}
    {
    }

    TENSORHOLD_HOST_DEVICE void clear(std::uint32_t thread) const
    {
        for (auto& histogram : mShared.histograms)
        {
            histogram[thread] = 0;
        }
        if (thread == 0)
        {
            mShared.bestGuess = toGuess(kBackupTileBytes, TileForm::kRAW, 0);
            mShared.isMixed = false;
        }
    }

    TENSORHOLD_HOST_DEVICE void findDifference(std::uint32_t thread) const
    {
        auto const first = load<std::uint32_t>(mData);
        std::uint32_t difference = 0;
        forEachWord(thread, [&](std::uint32_t word) { difference |= word ^ first; });
        if (difference != 0)
        {
            mShared.isMixed = true;
        }
    }

    TENSORHOLD_HOST_DEVICE bool mayBeFloats() const
    {
        return mShared.isMixed && mBytes == kBackupTileBytes;
    }

    TENSORHOLD_HOST_DEVICE void sample(std::uint32_t thread) const
    {
        auto const quad = load<Quad>(mData + offsetOfQuad(thread, thread % kQuadsPerThread));
        TENSORHOLD_UNROLL
        for (std::uint32_t form = 0; form < kFloatForms; ++form)
        {
            auto const layout = FloatLayout::of(static_cast<TileForm>(form));
            TENSORHOLD_UNROLL
            for (std::uint32_t index = 0; index < kSamplesPerThread; ++index)
            {
                fetchAndAdd(
                    mShared.histograms[form][layout.exponentOf(quad.at[index], index % layout.valuesPerWord)], 1);
            }
        }
    }

    //! Each thread tries one base, with every form.
    TENSORHOLD_HOST_DEVICE void guess(std::uint32_t base) const
    {
        constexpr auto kSamples = kSamplesPerThread * kThreads;
        TENSORHOLD_UNROLL
        for (std::uint32_t form = 0; form < kFloatForms; ++form)
        {
            auto const layout = FloatLayout::of(static_cast<TileForm>(form));
            auto escapes = kSamples;
            for (auto exponent = base; exponent < base + kEscape && exponent < kThreads; ++exponent)
            {
                escapes -= mShared.histograms[form][exponent];
            }
            auto const bytes
                = layout.getFieldBytes() + escapes * layout.valuesPerWord * (kBackupTileBytes / 4 / kSamples);
            if (bytes < kBackupTileBytes)
            {
                lowerTo(mShared.bestGuess, toGuess(bytes, static_cast<TileForm>(form), base));
            }
        }
    }

    TENSORHOLD_HOST_DEVICE TileForm getGuessedForm() const
    {
        return static_cast<TileForm>(lowBits(mShared.bestGuess >> kBaseBits, kFormBits));
    }

    TENSORHOLD_HOST_DEVICE void countEscapes(std::uint32_t thread) const
    {
        auto const base = getGuessedBase();
        std::uint32_t count = 0;
        FloatLayout::of(getGuessedForm())
            .specialise(
                [&](FloatLayout layout)
                {
                    forEachWord(thread,
                        [&](std::uint32_t word)
                        {
                            for (std::uint32_t value = 0; value < layout.valuesPerWord; ++value)
                            {
                                count += layout.exponentOf(word, value) - base >= kEscape ? 1 : 0;
                            }
                        });
                });
        mShared.escapes.ofThread[thread] = count;
    }

    //! Settles the form by the true count of escapes, and takes room for the payload.
    TENSORHOLD_HOST_DEVICE void writeEntry(std::uint32_t thread) const
    {
        if (thread != 0)
        {
            return;
        }
        TileEntry entry{load<std::uint32_t>(mData), TileForm::kUNIFORM, 0};
        std::uint32_t bytes = 0;
        if (mShared.isMixed)
        {
            auto const form = getGuessedForm();
            auto const asFloats = form == TileForm::kRAW
                ? mBytes
                : roundUpToQuad(FloatLayout::of(form).getFieldBytes() + mShared.escapes.countBefore(kThreads));
            bytes = asFloats < mBytes ? asFloats : mBytes;
            entry.offset
                = fetchAndAdd(*reinterpret_cast<std::uint32_t*>(mArguments.cursor), bytes) - mArguments.cursorAtStart;
            entry.form = asFloats < mBytes ? form : TileForm::kRAW;
            entry.base = static_cast<std::uint8_t>(getGuessedBase());
        }
        mShared.entry = entry;
        store(mArguments.packed + mTile * sizeof(TileEntry), entry);
        store(mArguments.payloadBytes + mTile * sizeof(bytes), bytes);
    }

    TENSORHOLD_HOST_DEVICE void writePayload(std::uint32_t thread) const
    {
        auto const entry = mShared.entry;
        if (entry.form == TileForm::kUNIFORM)
        {
            return;
        }
        auto* const payload = mArguments.packed + countTableBytes(mArguments.bytes) + entry.offset;
        if (entry.form != TileForm::kRAW)
        {
            FloatLayout::of(entry.form)
                .specialise([&](FloatLayout layout) { writeFloats(thread, layout, entry.base, payload); });
            return;
        }
        for (auto offset = offsetOfQuad(thread, 0); offset < mBytes; offset += offsetOfQuad(0, 1))
        {
            store(payload + offset, load<Quad>(mData + offset));
        }
    }

private:
    static constexpr std::uint32_t kSamplesPerThread = 4;
    static constexpr std::uint32_t kBaseBits = 8;
    static constexpr std::uint32_t kFormBits = 3;
    static_assert(kThreads == 1U << kBaseBits);

    //! One word, which is lower for a smaller payload.
    TENSORHOLD_HOST_DEVICE static std::uint32_t toGuess(std::uint32_t bytes, TileForm form, std::uint32_t base)
    {
        return (((bytes << kFormBits) | static_cast<std::uint32_t>(form)) << kBaseBits) | base;
    }

    TENSORHOLD_HOST_DEVICE std::uint32_t getGuessedBase() const
    {
        return lowBits(mShared.bestGuess, kBaseBits);
    }

    template <typename Visit>
    TENSORHOLD_HOST_DEVICE void forEachWord(std::uint32_t thread, Visit const& visit) const
    {
        TENSORHOLD_NO_UNROLL
        for (auto offset = offsetOfQuad(thread, 0); offset < mBytes; offset += offsetOfQuad(0, 1))
        {
            auto const quad = load<Quad>(mData + offset);
            TENSORHOLD_UNROLL
            for (auto const word : quad.at)
            {
                visit(word);
            }
        }
    }

    TENSORHOLD_HOST_DEVICE void writeFloats(
        std::uint32_t thread, FloatLayout layout, std::uint32_t base, std::byte* payload) const
    {
        auto* nextWord = payload + thread * sizeof(std::uint32_t);
        auto* nextEscape = payload + layout.getFieldBytes() + mShared.escapes.countBefore(thread);
        // A thread has 32 words, so its last bits always fill a word.
        std::uint64_t pending = 0;
        std::uint32_t pendingBits = 0;
        forEachWord(thread,
            [&](std::uint32_t word)
            {
                std::uint32_t fields = 0;
                for (std::uint32_t value = 0; value < layout.valuesPerWord; ++value)
                {
                    auto const exponent = layout.exponentOf(word, value);
                    auto code = exponent - base;
                    if (code >= kEscape)
                    {
                        code = kEscape;
                        *nextEscape++ = static_cast<std::byte>(exponent);
                    }
                    auto const bits = word >> (value * layout.getValueBits());
                    auto const sign = lowBits(bits >> (layout.getValueBits() - 1), 1);
                    fields |= ((((code << 1) | sign) << layout.mantissaBits) | lowBits(bits, layout.mantissaBits))
                        << (value * layout.getPackedValueBits());
                }
                pending |= std::uint64_t{fields} << pendingBits;
                pendingBits += layout.getPackedWordBits();
                if (pendingBits >= 32)
                {
                    store(nextWord, static_cast<std::uint32_t>(pending));
                    nextWord += kThreads * sizeof(std::uint32_t);
                    pending >>= 32;
                    pendingBits -= 32;
                }
            });
    }

    PackArguments const& mArguments;
    PackArguments::Shared& mShared;
    std::uint32_t mTile;
    std::byte const* mData;
    std::uint32_t mBytes;
};

//! `together(phase)` calls `phase(thread)` for each thread of the block, and returns when all have finished.
template <typename Together>
TENSORHOLD_HOST_DEVICE void runTogether(
    PackArguments const& arguments, std::uint32_t block, PackArguments::Shared& shared, Together const& together)
{
    TilePacker const tile{arguments, block, shared};
    together([&](std::uint32_t thread) { tile.clear(thread); });
    together([&](std::uint32_t thread) { tile.findDifference(thread); });
    if (tile.mayBeFloats())
    {
        together([&](std::uint32_t thread) { tile.sample(thread); });
        together([&](std::uint32_t thread) { tile.guess(thread); });
        if (tile.getGuessedForm() != TileForm::kRAW)
        {
            together([&](std::uint32_t thread) { tile.countEscapes(thread); });
            together([&](std::uint32_t thread) { shared.escapes.sumGroups(thread); });
        }
    }
    together([&](std::uint32_t thread) { tile.writeEntry(thread); });
    together([&](std::uint32_t thread) { tile.writePayload(thread); });
}

} // namespace tensorhold::kernels

// NOLINTEND(modernize-avoid-c-arrays)
