#pragma once

#include "copy/backup/temporaryPage.h"
#include "copy/gpu/launch.h"
#include "core/range.h"
#include "memory/runtime/ownStream.h"

#include <optional>
#include <span>

namespace tensorhold
{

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
            , mScope{mStream.get()}
        {
        }

        [[nodiscard]] OwnStream const& getStream() const noexcept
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
        void launch(Arguments const& arguments, std::uint32_t blocks) const
        {
            static_cast<void>(mStream.get()); // Its end must wait for the kernel.
            tensorhold::launch(arguments, blocks, Reach::kDEVICE, mScope);
        }

    private:
        friend class BackupPipeline;

        OwnStream mStream;
        StreamScope mScope;
        std::byte* mSlot{};
        std::byte* mCursor{};
        std::uint32_t mCursorValue{};
        std::byte* mPayloadBytes{};
    };

    static constexpr std::uint32_t kLargestPiece = 32 << 20;

    //! The pinned memory that a pipeline needs. It begins with the key of the fingerprints.
    static constexpr std::size_t kControlBytes
        = kernels::kKeyBytes + kernels::countTiles(kLargestPiece) * sizeof(std::uint32_t);

    //! Without `control` it can only copy. Its slots must leave the card room to pin `bytesToPin` more.
    BackupPipeline(int device, std::span<std::byte> control, std::size_t largestPiece, std::size_t bytesToPin = 0);

    [[nodiscard]] Track& nextTrack() noexcept
    {
        return mTracks[mTurns++ % mTracks.size()];
    }

    //! Where kernels read the key: on the GPU if that has room.
    [[nodiscard]] std::byte const* getKey() const noexcept
    {
        return mKey;
    }

    void finish() const;

private:
    std::optional<TemporaryPage> mStaging; //!< Before the tracks, so that it ends after their work.
    std::array<Track, 2> mTracks;
    std::size_t mTurns{};
    std::byte const* mKey;
};

} // namespace tensorhold
