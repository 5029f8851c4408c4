#pragma once

#include "copy/kernels/access.h"
#include "copy/kernels/arguments.h"

namespace tensorhold::kernels
{

//! A block reads a tile's rows into shared memory, and writes its columns from there, so both sides are coalesced.
//!
//! It always writes aligned words, since memory is slow to take parts of them. Where the destination's lines are not
//! aligned, each column of the tile begins as many rows early as puts it on a word, and those rows are read as well.
//! Where the source's rows are not, small elements are read as parts of four bytes, each spliced from two aligned ones.
template <std::uint32_t kElementBytes, bool kAligned>
class Tile
{
public:
    using Arguments = TransposeArguments<kAligned>;

    static constexpr int kSide = Arguments::tileSide(kElementBytes);
    static constexpr int kEarlyRows = Arguments::earlyRows(kElementBytes);
    //! One more word for each row, and two for each 32 rows, put the elements of a column in different banks.
    static constexpr int kPitch = kSide * kElementBytes + (kElementBytes == 8 ? 8 : 4);
    //! Words that are not aligned can span this gap, and only for single bytes does it save more than that costs.
    static constexpr int kGroupGap = kAligned || kElementBytes == 1 ? 8 : 0;
    static constexpr std::uint32_t kSharedBytes = (kEarlyRows + kSide) * kPitch + kSide / 32 * kGroupGap;

    TENSORHOLD_HOST_DEVICE Tile(Arguments const& arguments, std::uint32_t item, std::byte* shared)
        : mArguments{arguments}
        , mShared{shared}
        , mFirst{arguments.walk.locate(item)}
    {
        auto const above = std::int64_t{arguments.walk.axes[0].extent.split(item)} * kSide;
        mFirstRow = above == 0 ? 0 : -kEarlyRows;
        mRows = clip(arguments.rows - above, kSide);
        auto const left = std::int64_t{arguments.walk.axes[1].extent.split(item)} * kSide;
        mIsLeftmost = left == 0;
        mColumns = clip(arguments.columns - left, kSide + kPerPart);
    }

    TENSORHOLD_HOST_DEVICE void read(std::uint32_t thread) const
    {
        if constexpr (kSplices)
        {
            // A splice reads up to a part too far each way, so the ends of the tensor's rows are left out.
            auto const begin = mIsLeftmost ? kPerPart : 0;
            auto const end = mColumns < 2 * kPerPart ? begin : (mColumns / kPerPart - 1) * kPerPart;
            readParts(thread, begin, end);
            if (auto const row = static_cast<int>(thread) - kEarlyRows; hasRow(row))
            {
                readElements(row, 0, begin);
                readElements(row, end, kSide);
            }
        }
        else
        {
            readParts(thread, 0, mColumns);
        }
    }

    TENSORHOLD_HOST_DEVICE void write(std::uint32_t thread) const
    {
        using Stores = Sweep<kPerWord, kSide>;
        TENSORHOLD_UNROLL
        for (int step = 0; step < Stores::kSteps; ++step)
        {
            if (auto const column = Stores::lineOf(thread, step); column < mColumns)
            {
                auto* const line = mFirst.destination + column * mArguments.destinationPitch;
                auto const early = kAligned ? 0 : reinterpret_cast<std::uintptr_t>(line) % kWidestWord / kElementBytes;
                writeWord(line, Stores::placeOf(thread) - static_cast<int>(early), column);
            }
        }
    }

private:
    using Element = Unsigned<kElementBytes>;
    //! What one store to shared memory takes.
    using Part = std::conditional_t<(kAligned || kElementBytes < 4), std::uint32_t, Element>;
    //! What a thread reads at a step.
    using Value = Vector<Part, kAligned ? kWidestWord / sizeof(Part) : 1>;

    static constexpr std::ptrdiff_t kElementSize = kElementBytes;
    static constexpr int kPerWord = kWidestWord / kElementBytes;
    static constexpr int kPerPart = sizeof(Part) / kElementBytes;
    static constexpr bool kSplices = !kAligned && kPerPart > 1;
    static_assert(kEarlyRows + kSide <= kThreads, "each row's ends are one thread's");

    //! The block's threads on `kLines` lines of the tile, each with `kTogether` elements at a step.
    template <int kTogether, int kLines>
    struct Sweep
    {
        static constexpr std::uint32_t kThreadsAcross = kSide / kTogether;
        static constexpr int kLinesPerStep = kThreads / kThreadsAcross;
        static constexpr int kSteps = (kLines + kLinesPerStep - 1) / kLinesPerStep;

        TENSORHOLD_HOST_DEVICE static int placeOf(std::uint32_t thread)
        {
            return static_cast<int>(thread % kThreadsAcross) * kTogether;
        }

        TENSORHOLD_HOST_DEVICE static int lineOf(std::uint32_t thread, int step)
        {
            return static_cast<int>(thread % kThreads / kThreadsAcross) + step * kLinesPerStep;
        }
    };

    TENSORHOLD_HOST_DEVICE static Part loadSpliced(std::byte const* first)
    {
        auto const skew = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(first) % sizeof(Part));
        std::uint64_t const high = load<Part>(first - skew + sizeof(Part));
        return static_cast<Part>((high << 32U | load<Part>(first - skew)) >> (8 * skew));
    }

    //! The columns from `begin` to `end` of every row.
    TENSORHOLD_HOST_DEVICE void readParts(std::uint32_t thread, int begin, int end) const
    {
        using Loads = Sweep<sizeof(Value) / kElementBytes, kEarlyRows + kSide>;
        auto const column = Loads::placeOf(thread);
        if (column < begin || column >= end)
        {
            return;
        }
        Value values[Loads::kSteps]{}; // NOLINT(modernize-avoid-c-arrays)
        TENSORHOLD_UNROLL
        for (int step = 0; step < Loads::kSteps; ++step)
        {
            auto const row = Loads::lineOf(thread, step) - kEarlyRows;
            if constexpr (kSplices)
            {
                // A branch around each splice would make its loads wait for the last one's, so a spare row is read.
                values[step] = {loadSpliced(sourceOf(hasRow(row) ? row : mFirstRow, column))};
            }
            else if (hasRow(row))
            {
                values[step] = load<Value>(sourceOf(row, column));
            }
        }
        TENSORHOLD_UNROLL
        for (int step = 0; step < Loads::kSteps; ++step)
        {
            if (auto const row = Loads::lineOf(thread, step) - kEarlyRows; row < kSide)
            {
                TENSORHOLD_UNROLL
                for (std::size_t part = 0; part < sizeof(Value) / sizeof(Part); ++part)
                {
                    store(at(row, column) + part * sizeof(Part), values[step].at[part]);
                }
            }
        }
    }

    TENSORHOLD_HOST_DEVICE void readElements(int row, int begin, int end) const
    {
        TENSORHOLD_NO_UNROLL
        for (auto column = begin; column < end && column < mColumns; ++column)
        {
            store(at(row, column), load<Element>(sourceOf(row, column)));
        }
    }

    TENSORHOLD_HOST_DEVICE void writeWord(std::byte* line, int row, int column) const
    {
        auto const* const first = at(row, column);
        if (hasRow(row) && (kAligned || hasRow(row + kPerWord - 1)))
        {
            auto const beforeGap = kAligned ? kPerWord : 32 - (row + kEarlyRows) % 32;
            Vector<Element, kPerWord> value;
            TENSORHOLD_UNROLL
            for (std::ptrdiff_t index = 0; index < kPerWord; ++index)
            {
                value.at[index] = load<Element>((index < beforeGap ? first : first + kGroupGap) + index * kPitch);
            }
            store(line + row * kElementSize, value);
        }
        else if constexpr (!kAligned)
        {
            TENSORHOLD_NO_UNROLL
            for (auto each = row; each < row + kPerWord; ++each)
            {
                if (hasRow(each))
                {
                    store(line + each * kElementSize, load<Element>(at(each, column)));
                }
            }
        }
    }

    TENSORHOLD_HOST_DEVICE static int clip(std::int64_t count, int most)
    {
        return count < most ? static_cast<int>(count) : most;
    }

    TENSORHOLD_HOST_DEVICE bool hasRow(int row) const
    {
        return (kAligned || row >= mFirstRow) && row < mRows;
    }

    TENSORHOLD_HOST_DEVICE std::byte const* sourceOf(int row, int column) const
    {
        return mFirst.source + row * mArguments.sourcePitch + column * kElementSize;
    }

    TENSORHOLD_HOST_DEVICE std::byte* at(int row, int column) const
    {
        auto const line = static_cast<std::uint32_t>(row + kEarlyRows);
        return mShared + (line * kPitch + line / 32 * kGroupGap + column * kElementBytes);
    }

    Arguments const& mArguments;
    std::byte* mShared;
    Ends mFirst;
    int mFirstRow{};
    int mRows{};    //!< Not above 0 in a last tile that has early rows only.
    int mColumns{}; //!< Counts up to a part of the next tile too.
    bool mIsLeftmost{};
};

template <bool kAligned>
inline constexpr std::uint32_t kTileBytes = Tile<kAligned ? 2 : 1, kAligned>::kSharedBytes;

//! `together(phase)` runs `phase(thread)` on all of the block's threads, and waits for them.
template <bool kAligned, typename Together>
TENSORHOLD_HOST_DEVICE void transpose(TransposeArguments<kAligned> const& arguments, std::uint32_t block,
    std::uint32_t blocks, std::byte* shared, Together const& together)
{
    withSize<8>(arguments.elementBytes,
        [&](auto size)
        {
            using Kind = Tile<decltype(size)::value, kAligned>;
            static_assert(Kind::kSharedBytes <= kTileBytes<kAligned>);
            for (auto item = block; item < arguments.walk.count; item += blocks)
            {
                Kind const tile{arguments, item, shared};
                together([&](std::uint32_t thread) { tile.read(thread); });
                together([&](std::uint32_t thread) { tile.write(thread); });
            }
        });
}

} // namespace tensorhold::kernels
