#pragma once

#include "core/range.h"
#include "core/sizeMath.h"
#include "memory/runtime/sizeClass.h"
#include "memory/runtime/tagTable.h"

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

namespace tensorhold::detail::pool
{

struct Block
{
    Address begin{};
    std::size_t bytes{}; //!< As requested. 0 means no block.
    bool hasUses{};      //!< HeldBlocks has a record of it.
    TagId tag{};

    [[nodiscard]] Range range() const noexcept
    {
        return {begin, begin + roundUp(bytes, kBlockAlignment)};
    }
};

//! The live blocks of one size class in one stretch of addresses, found from an address with one load.
//!
//! The stretch is cut into cells too short for two blocks to begin in, each with an entry. The entries are lazily
//! backed virtual memory, so only those near blocks cost anything.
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
        auto const [begin, bytes, hasUses, tag] = inCell(cellOf(address));
        bool const isThere = begin == address;
        return {isThere ? begin : 0, isThere ? bytes : 0, isThere && hasUses, tag};
    }

    void set(Block block) noexcept
    {
        auto const entry = (block.bytes << kFlagBits) | (std::size_t{block.tag} << 1) | (block.hasUses ? 1 : 0);
        if (mSizeClass == kSMALL)
        {
            static_cast<std::uint32_t*>(mEntries)[cellOf(block.begin)] = static_cast<std::uint32_t>(entry);
        }
        else
        {
            auto const offset = (block.begin - mAddresses.begin) % kLargestSmallBlock / kBlockAlignment;
            static_cast<std::uint64_t*>(mEntries)[cellOf(block.begin)] = (entry << kOffsetBits) | offset;
        }
    }

    void erase(Address address) noexcept
    {
        set({address, 0, false});
    }

    //! The block that contains `address`, if any. Unless it was found lately, takes time linear in the distance from
    //! its start.
    [[nodiscard]] Block containing(Address address) const noexcept;

    //! The blocks that begin in `range`.
    [[nodiscard]] std::vector<Block> list(Range range) const;

private:
    static constexpr int kOffsetBits = 12;
    static_assert(kBlockAlignment << kOffsetBits == kLargestSmallBlock);
    static constexpr int kFlagBits = kTagBits + 1;
    static_assert(std::bit_width(kLargestSmallBlock) + kFlagBits <= 32
        && std::bit_width(kLargestBlock) + kFlagBits + kOffsetBits <= 64);

    [[nodiscard]] static Block unpack(Address begin, std::uint64_t entry) noexcept
    {
        return {begin, entry >> kFlagBits, (entry & 1) != 0, static_cast<TagId>(entry % (1U << kFlagBits) >> 1)};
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
            auto const entry = static_cast<std::uint32_t const*>(mEntries)[cell];
            return unpack(mAddresses.begin + cell * kBlockAlignment, entry);
        }
        auto const word = static_cast<std::uint64_t const*>(mEntries)[cell];
        auto const offset = word % (1U << kOffsetBits) * kBlockAlignment;
        return unpack(mAddresses.begin + cell * kLargestSmallBlock + offset, word >> kOffsetBits);
    }

    [[nodiscard]] std::size_t tableBytes() const noexcept;

    Range mAddresses;
    SizeClass mSizeClass;
    void* mEntries{};
    mutable std::array<Address, 8> mFoundLately{};
    mutable std::size_t mFinds{};
};

} // namespace tensorhold::detail::pool
