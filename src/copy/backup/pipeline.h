#pragma once

#include "copy/backup/savedPieces.h"
#include "copy/backup/temporaryPage.h"
#include "copy/gpu/launch.h"
#include "core/range.h"
#include "memory/runtime/ownStream.h"

#include <optional>
#include <span>

namespace tensorhold
{

//! GPU memory, which no work uses, from a caller that answers for a budget. A pipeline then takes no other, even if
//! this is too small. Without it, a pipeline takes its staging from the driver.
using LentStaging = std::optional<std::span<std::byte>>;

//! The streams and the GPU memory of one save or restore. Two tracks take the pieces in turn, so that the link carries
//! one's piece while a kernel works on the other's. Its end waits for both.
class BackupPipeline
{
public:
    //! A stream, with a slot on the GPU for one packed piece.
    class Track
    {
    public:
        explicit Track(int device)
            : mStream{device}
        {
        }

        [[nodiscard]] OwnStream& getStream() noexcept
        {
            return mStream;
        }

        //! Null on a card that has no room for it.
        [[nodiscard]] std::byte* getSlot() const noexcept
        {
            return mSlot;
        }

        //! Packs `data` into the slot, and returns the packed bytes once they are there.
        [[nodiscard]] std::size_t pack(Range data);

        template <typename Arguments>
        void launch(Arguments const& arguments, std::uint32_t blocks)
        {
            mStream.queue(
                [&](CUstream stream) { tensorhold::launch(arguments, blocks, Reach::kDEVICE, StreamScope{stream}); });
        }

    private:
        friend class BackupPipeline;

        OwnStream mStream;
        std::byte* mSlot{};
        std::byte* mCursor{};
        std::uint32_t mCursorValue{};
        std::byte* mPayloadBytes{};
    };

    static constexpr std::uint32_t kLargestPiece = 32 << 20;

    //! The pinned memory that a pipeline needs. It begins with the key of the fingerprints.
    static constexpr std::size_t kControlBytes
        = kernels::kKeyBytes + kernels::countTiles(kLargestPiece) * sizeof(std::uint32_t);

    //! The GPU memory that it needs to pack or unpack pieces of up to that size.
    [[nodiscard]] static std::size_t countStagingBytes(std::size_t largestPiece) noexcept;

    //! Fills the start of `control` with a new random key for fingerprints.
    static void drawKey(std::span<std::byte> control);

    //! At first it can only copy.
    BackupPipeline(int device, LentStaging lent)
        : mDevice{device}
        , mLent{lent}
        , mTracks{Track{device}, Track{device}}
    {
    }

    //! Lets it take fingerprints. The tracks get slots too, if the card has `spareBytes` free beside those. True if
    //! they have them now.
    bool prepareKernels(std::span<std::byte> control, std::size_t largestPiece, std::size_t spareBytes);

    [[nodiscard]] bool hasSlots() const noexcept
    {
        return mTracks[0].mSlot != nullptr;
    }

    //! Those of the card.
    [[nodiscard]] std::size_t findFreeBytes() const;

    [[nodiscard]] Track& nextTrack() noexcept
    {
        return mTracks[mTurns++ % mTracks.size()];
    }

    //! Takes the fingerprints of the GPU memory that `piece` is of. With `compares`, it keeps the piece's own, and sets
    //! its changed word if they differ.
    void queueFingerprints(SavedPiece const& piece, bool compares, Track& track) const;

    [[nodiscard]] Fences placeFences();
    void finish();

private:
    //! Null if there is no room.
    [[nodiscard]] std::byte* findStaging(std::size_t bytes, std::size_t spareBytes);

    int mDevice;
    LentStaging mLent;
    std::optional<TemporaryPage> mStaging; //!< Before the tracks, so that it ends after their work.
    std::array<Track, 2> mTracks;
    std::size_t mTurns{};
    std::byte const* mKey{}; //!< Where kernels read it: on the GPU if that has room.
};

} // namespace tensorhold
