#pragma once

#include "copy/kernels/access.h"
#include "copy/kernels/arguments.h"

namespace tensorhold::kernels
{

//! A block reads a tile's rows into shared memory, and writes its columns from there, so both sides are coalesced.
template <std::uint32_t kElementBytes, bool kVectorised>
class Tile
{
public:
    static constexpr std::uint32_t kSide = TransposeArguments::tileSide(kElementBytes, kVectorised);
    //! One more word for each row, and two for each 32 rows, put the elements of a column in different banks.
    static constexpr std::uint32_t kPitch = kSide * kElementBytes + (kElementBytes == 8 ? 8 : 4);
    static constexpr std::uint32_t kSharedBytes = kSide * kPitch + kSide / 32 * 8;

    TENSORHOLD_HOST_DEVICE Tile(TransposeArguments const& arguments, std::uint32_t item, std::byte* shared)
        : mArguments{arguments}
        , mShared{shared}
        , mFirst{arguments.walk.locate(item)}
    {
        mRows = clip(arguments.rows - std::int64_t{arguments.walk.axes[0].extent.split(item)} * kSide);
        mColumns = clip(arguments.columns - std::int64_t{arguments.walk.axes[1].extent.split(item)} * kSide);
    }

    TENSORHOLD_HOST_DEVICE void read(std::uint32_t thread) const
    {
        auto const column = thread % kThreadsAcross * kTogether;
        Vector<Part, kParts> values[kSteps]{}; // NOLINT(modernize-avoid-c-arrays)
        TENSORHOLD_UNROLL
        for (std::uint32_t step = 0; step < kSteps; ++step)
        {
            if (auto const row = lineOf(thread, step); row < mRows && column < mColumns)
            {
                values[step]
                    = load<Vector<Part, kParts>>(mFirst.source + row * mArguments.sourcePitch + column * kElementBytes);
            }
        }
        TENSORHOLD_UNROLL
        for (std::uint32_t step = 0; step < kSteps; ++step)
        {
            TENSORHOLD_UNROLL
            for (std::uint32_t part = 0; part < kParts; ++part)
            {
                store(at(lineOf(thread, step), column) + part * sizeof(Part), values[step].at[part]);
            }
        }
    }

    TENSORHOLD_HOST_DEVICE void write(std::uint32_t thread) const
    {
        auto const row = thread % kThreadsAcross * kTogether;
        TENSORHOLD_UNROLL
        for (std::uint32_t step = 0; step < kSteps; ++step)
        {
            if (auto const column = lineOf(thread, step); row < mRows && column < mColumns)
            {
                Vector<Element, kTogether> value;
                TENSORHOLD_UNROLL
                for (std::uint32_t index = 0; index < kTogether; ++index)
                {
                    value.at[index] = load<Element>(at(row, column) + index * kPitch);
                }
                store(mFirst.destination + column * mArguments.destinationPitch + row * kElementBytes, value);
            }
        }
    }

private:
    using Element = Unsigned<kElementBytes>;
    //! What one store to shared memory takes.
    using Part = std::conditional_t<kVectorised, std::uint32_t, Element>;

    static constexpr std::uint32_t kTogether = kVectorised ? kWidestWord / kElementBytes : 1;
    static constexpr std::uint32_t kParts = kTogether * kElementBytes / sizeof(Part);
    static constexpr std::uint32_t kThreadsAcross = kSide / kTogether;
    static constexpr std::uint32_t kSteps = kSide * kThreadsAcross / kThreads;

    TENSORHOLD_HOST_DEVICE static std::uint32_t clip(std::int64_t left)
    {
        return left < kSide ? static_cast<std::uint32_t>(left) : kSide;
    }

    TENSORHOLD_HOST_DEVICE static std::uint32_t lineOf(std::uint32_t thread, std::uint32_t step)
    {
        return thread / kThreadsAcross + step * (kThreads / kThreadsAcross);
    }

    TENSORHOLD_HOST_DEVICE std::byte* at(std::uint32_t row, std::uint32_t column) const
    {
        return mShared + (row * kPitch + row / 32 * 8 + column * kElementBytes);
    }

    TransposeArguments const& mArguments;
    std::byte* mShared;
    Ends mFirst;
    std::uint32_t mRows{};
    std::uint32_t mColumns{};
};

inline constexpr std::uint32_t kTileBytes = Tile<2, true>::kSharedBytes;

//! `together(phase)` runs `phase(thread)` on all of the block's threads, and waits for them.
template <typename Together>
TENSORHOLD_HOST_DEVICE void transpose(TransposeArguments const& arguments, std::uint32_t block, std::uint32_t blocks,
    std::byte* shared, Together const& together)
{
    auto const moveTiles = [&](auto size, auto isVectorised)
    {
        using Kind = Tile<decltype(size)::value, decltype(isVectorised)::value>;
        static_assert(Kind::kSharedBytes <= kTileBytes);
        for (auto item = block; item < arguments.walk.count; item += blocks)
        {
            Kind const tile{arguments, item, shared};
            together([&](std::uint32_t thread) { tile.read(thread); });
            together([&](std::uint32_t thread) { tile.write(thread); });
        }
    };
    withSize<8>(arguments.elementBytes,
        [&](auto size)
        { arguments.isVectorised ? moveTiles(size, std::true_type{}) : moveTiles(size, std::false_type{}); });
}

} // namespace tensorhold::kernels
