#pragma once

#include "memory/host/pinnedArena.h"

#include <map>
#include <vector>

namespace tensorhold
{

//! Transfers are quickest between well aligned addresses.
inline constexpr std::size_t kPinnedAlignment = 256;

//! The bytes of one range of GPU memory, in pinned memory. Its block is its notes, if it has any, and then its bytes.
struct SavedPiece
{
    Range range;
    std::span<std::byte> block{};
    std::size_t noteBytes{}; //!< For a word that says whether it has changed, and then its fingerprints.
    bool isPacked{};
    bool hasFingerprints{};
    //! It is the block instead, if the card had no room for the page tables that pinning takes.
    std::vector<std::byte> unpinned{};

    [[nodiscard]] std::span<std::byte> getBytes() const noexcept
    {
        return block.subspan(noteBytes);
    }

    [[nodiscard]] std::byte* getChangedWord() const noexcept
    {
        return block.data();
    }

    [[nodiscard]] std::byte* getFingerprints() const noexcept
    {
        return block.data() + kPinnedAlignment;
    }
};

//! What a PackedBackup has. A save and a restore work on it.
//! Invariant: a piece's fingerprints, while it has any, are those of the bytes that it holds, under the present key.
struct SavedPieces
{
    int device;
    PinnedArena arena;
    //! See BackupPipeline::kControlBytes. Empty until a piece needs kernels, and while they find no room on the card.
    std::span<std::byte> control{};
    std::map<Address, SavedPiece> byEnd{};
};

} // namespace tensorhold
