#pragma once

#include "copy/backup/pipeline.h"
#include "memory/residency/backup.h"

namespace tensorhold
{

//! One restore from a PackedBackup. It takes the fingerprints of the pieces that come back whole, under a new key.
class PackedRestore final : public Backup::Restore
{
public:
    PackedRestore(SavedPieces& saved, std::vector<Range> ranges, std::size_t spareBytes, LentStaging staging = {});

    void queueBelow(Address limit) override;

    [[nodiscard]] Fences placeFences() override
    {
        return mPipeline.placeFences();
    }

    void finish() override;

private:
    void queue(SavedPiece& piece, std::span<Range const> parts);

    SavedPieces& mSaved;
    BackupPipeline mPipeline;
    std::vector<Range> mRanges;
    std::map<Address, SavedPiece>::iterator mNext;
    std::vector<SavedPiece*> mFingerprinted;
};

} // namespace tensorhold
