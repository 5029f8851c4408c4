#pragma once

#include "copy/backup/pipeline.h"
#include "memory/residency/backup.h"

#include <deque>

namespace tensorhold
{

//! One save into a PackedBackup. It first compares fingerprints, and drops the pieces that have changed, so that it
//! needs no more pinned memory than a first save. Then it packs and sends the pieces that the backup lacks.
class PackedSave final : public Backup::Save
{
public:
    PackedSave(SavedPieces& saved, std::vector<Range> const& ranges, Address savedBelow, LentStaging staging = {});

    Address advance() override;

    [[nodiscard]] bool isShortOfRoom() const noexcept override
    {
        return mIsShortOfRoom;
    }

private:
    //! The comparisons of the pieces up to an address.
    struct Comparisons
    {
        Address end;
        Fences fences;
    };

    //! Gets what packing needs, if the card has room for it. True if it has that now.
    bool prepareKernels();
    void queueComparisons();
    //! Passes the next few pieces if they are unchanged. Otherwise waits for all the comparisons.
    void readComparisons();
    void dropChanged();
    void sendNext();
    void sendNextUnpinned();
    //! The size for a chunk of pinned memory that begins with the next piece.
    [[nodiscard]] std::size_t guessChunkBytes(bool isPacked) const;
    void setUnsaved(std::vector<Range> pieces);

    SavedPieces& mSaved;
    Address mSavedEarlierBelow;
    BackupPipeline mPipeline;
    std::deque<Comparisons> mComparisons;
    std::vector<Range> mUnsaved;
    std::vector<std::size_t>
        mBytesBefore;          //!< For each of those, and for their end: the sum of the earlier ones' sizes.
    std::size_t mNext{};       //!< The first of them that has been neither passed nor sent.
    std::size_t mSavedCount{}; //!< How many of them are known to be in the backup.
    std::size_t mBytesSent{};
    std::size_t mLargestPiece{};
    bool mIsShortOfRoom{};
};

} // namespace tensorhold
