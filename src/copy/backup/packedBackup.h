#pragma once

#include "copy/backup/pipeline.h"
#include "memory/host/pinnedArena.h"
#include "memory/residency/backup.h"

#include <map>

namespace tensorhold
{

//! A backup in pinned memory, in pieces that are each packed if that gains. A restore takes their fingerprints, under a
//! new key, and the next save leaves out the pieces that still have them.
//! Invariant: a piece's fingerprints, while it has any, are those of the bytes that it holds, under the present key.
class PackedBackup final : public Backup
{
public:
    PackedBackup(int device, detail::TagId tag);

    void save(std::span<Range const> ranges) override;
    void restore(std::span<Range const> ranges) override;

private:
    //! Its block is its notes, if it has any, and then its bytes.
    struct Piece
    {
        Range range;
        std::span<std::byte> block;
        std::size_t noteBytes{}; //!< For a word that says whether it has changed, and then its fingerprints.
        bool isPacked{};
        bool hasFingerprints{};

        [[nodiscard]] std::span<std::byte> getBytes() const noexcept
        {
            return block.subspan(noteBytes);
        }
    };

    //! Leaves mControl empty if the kernels find no room on the card.
    void prepareKernels();
    void drawKey();
    //! Drops the pieces that are not among `wanted`, or that may have changed.
    void dropOutdated(std::span<Range const> wanted, BackupPipeline& pipeline);
    void add(std::vector<Range> ranges, BackupPipeline& pipeline);
    static void restoreParts(Piece const& piece, std::span<Range const> parts, BackupPipeline::Track& track);

    int mDevice;
    PinnedArena mArena;
    std::span<std::byte> mControl;
    std::map<Address, Piece> mPieces; //!< By their ends.
};

} // namespace tensorhold
