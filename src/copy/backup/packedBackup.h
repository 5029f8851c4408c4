#pragma once

#include "copy/backup/packedRestore.h"
#include "copy/backup/packedSave.h"
#include "memory/runtime/tagTable.h"

namespace tensorhold
{

//! A backup in pinned memory, in pieces that are each packed if that gains. A restore takes their fingerprints, under a
//! new key, and the next save leaves out the pieces that still have them.
class PackedBackup final : public Backup
{
public:
    PackedBackup(int device, TagId tag)
        : mPieces{device, PinnedArena{tagOf(tag).backupBytes}}
    {
    }

    [[nodiscard]] bool keepsContents() const noexcept override
    {
        return true;
    }

    std::unique_ptr<Save> beginSave(std::vector<Range> const& ranges, Address savedBelow) override
    {
        return std::make_unique<PackedSave>(mPieces, ranges, savedBelow);
    }

    std::unique_ptr<Restore> beginRestore(std::vector<Range> ranges, std::size_t spareBytes) override
    {
        return std::make_unique<PackedRestore>(mPieces, std::move(ranges), spareBytes);
    }

private:
    SavedPieces mPieces;
};

} // namespace tensorhold
