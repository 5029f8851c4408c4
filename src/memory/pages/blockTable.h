#pragma once

#include "core/range.h"
#include "core/sizeMath.h"
#include "memory/runtime/frameworkNote.h"
#include "memory/runtime/sizeClass.h"
#include "memory/runtime/tagTable.h"

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace tensorhold::detail::pool
{

struct Block
{
    Address begin{};
    std::size_t bytes{}; //!< As requested. 0 means no block.
    bool hasUses{};      //!< HeldBlocks has a record of it.
    TagId tag{};
    FrameworkNote note{};

    [[nodiscard]] Range range() const noexcept
    {
        return {begin, begin + roundUp(bytes, kBlockAlignment)};
    }

    [[nodiscard]] Tally getTally() const noexcept
    {
        return {bytes, range().size()};
    }
};

//! The live blocks of one size class in one stretch of addresses, found from an address with one load.
//!
//! The stretch is cut into cells too short for two blocks to begin in, each with an entry. The entries are lazily
//! backed virtual memory, so only those near blocks cost anything. Any thread may use `at`, and may set or erase a
//! block that is its own. The other methods are for one thread at a time.
//! Invariant: its blocks are of its size class, lie within its addresses, and do not overlap.
class BlockTable
{
public:
    BlockTable(Range addresses, SizeClass sizeClass);
    BlockTable(BlockTable const&) = delete;
    BlockTable& operator=(BlockTable const&) = delete;
    ~BlockTable();

    //! The block that begins at `address`, if any.
    [[nodiscard]] Block at(Address address) const noexcept
    {
        // Field by field: choosing between two whole blocks goes through memory, and stalls a free.
        auto const [begin, bytes, hasUses, tag, note] = inCell(cellOf(address));
        bool const isThere = begin == address;
        return {isThere ? begin : 0, isThere ? bytes : 0, isThere && hasUses, tag, note};
    }

    //! The note of the block that begins at `address`, if there is one. Otherwise any note.
    [[nodiscard]] FrameworkNote peekNote(Address address) const noexcept
    {
        return inCell(cellOf(address)).note;
    }

    void prefetch(Address address) const noexcept
    {
        __builtin_prefetch(static_cast<std::uint64_t*>(mEntries) + cellOf(address) * getWordsPerCell(), 1);
    }

    void set(Block block) noexcept
    {
        auto const entry = (block.bytes << kFlagBits) | (std::size_t{block.tag} << 1) | (block.hasUses ? 1 : 0);
        std::uint64_t const note = block.note.bits;
        auto const cell = cellOf(block.begin);
        if (mSizeClass == kSMALL)
        {
            word(cell).store((note << kSmallEntryBits) | entry, kRelaxed);
        }
        else
        {
            auto const offset = (block.begin - mAddresses.begin) % kLargestSmallBlock / kBlockAlignment;
            word(2 * cell).store((entry << kOffsetBits) | offset, kRelaxed);
            word(2 * cell + 1).store(note, kRelaxed);
        }
    }

    void erase(Address address) noexcept
    {
        word(cellOf(address) * getWordsPerCell()).store(0, kRelaxed);
    }

    //! The block that contains `address`, if any. Unless it was found lately, takes time linear in the distance from
    //! its start.
    [[nodiscard]] Block containing(Address address) const noexcept;

    //! The blocks that begin in `range`.
    [[nodiscard]] std::vector<Block> list(Range range) const;

    //! Checks the blocks that begin in `ranges`, which are in address order. The whole table is too large to read.
    void validate(std::span<Range const> ranges) const;

private:
    static constexpr auto kRelaxed = std::memory_order_relaxed;
    static constexpr int kSmallEntryBits = 32;
    static constexpr int kOffsetBits = 12;
    static_assert(kBlockAlignment << kOffsetBits == kLargestSmallBlock);
    static constexpr int kFlagBits = kTagBits + 1;
    static_assert(std::bit_width(kLargestSmallBlock) + kFlagBits <= kSmallEntryBits
        && std::bit_width(kLargestBlock) + kFlagBits + kOffsetBits <= 64);

    [[nodiscard]] static Block unpack(Address begin, std::uint64_t entry, std::uint64_t note) noexcept
    {
        return {begin, entry >> kFlagBits, (entry & 1) != 0, static_cast<TagId>(entry % (1U << kFlagBits) >> 1),
            {static_cast<std::uint32_t>(note)}};
    }

    //! A small block's entry and note share a word. A large block has one for each.
    [[nodiscard]] std::size_t getWordsPerCell() const noexcept
    {
        return mSizeClass == kSMALL ? 1 : 2;
    }

    [[nodiscard]] std::atomic_ref<std::uint64_t> word(std::size_t index) const noexcept
    {
        return std::atomic_ref{static_cast<std::uint64_t*>(mEntries)[index]};
    }

    [[nodiscard]] std::size_t cellOf(Address address) const noexcept
    {
        auto const offset = address - mAddresses.begin;
        return mSizeClass == kSMALL ? offset / kBlockAlignment : offset / kLargestSmallBlock;
    }

    [[nodiscard]] Block inCell(std::size_t cell) const noexcept
    {
        if (mSizeClass == kSMALL)
        {
            auto const both = word(cell).load(kRelaxed);
            return unpack(
                mAddresses.begin + cell * kBlockAlignment, static_cast<std::uint32_t>(both), both >> kSmallEntryBits);
        }
        auto const first = word(2 * cell).load(kRelaxed);
        auto const offset = first % (1U << kOffsetBits) * kBlockAlignment;
        return unpack(mAddresses.begin + cell * kLargestSmallBlock + offset, first >> kOffsetBits,
            word(2 * cell + 1).load(kRelaxed));
    }

    [[nodiscard]] std::size_t tableBytes() const noexcept;

    Range mAddresses;
    SizeClass mSizeClass;
    void* mEntries{};
    mutable std::array<Address, 8> mFoundLately{};
    mutable std::size_t mFinds{};
};

} // namespace tensorhold::detail::pool
