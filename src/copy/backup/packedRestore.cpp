#include "copy/backup/packedRestore.h"

#include <algorithm>

namespace tensorhold
{

PackedRestore::PackedRestore(SavedPieces& saved, std::vector<Range> ranges, std::size_t spareBytes, LentStaging staging)
    : mSaved{saved}
    , mPipeline{saved.device, staging}
    , mRanges{std::move(ranges)}
    , mNext{saved.byEnd.begin()}
{
    std::size_t largest = 0;
    for (auto& [end, piece] : mSaved.byEnd)
    {
        piece.hasFingerprints = false;
        largest = std::max(largest, piece.isPacked ? piece.getBytes().size() : 0);
    }
    if (!mSaved.control.empty())
    {
        BackupPipeline::drawKey(mSaved.control);
        mPipeline.prepareKernels(mSaved.control, largest, spareBytes);
    }
}

void PackedRestore::queueBelow(Address limit)
{
    for (; mNext != mSaved.byEnd.end(); ++mNext)
    {
        // Blocks that were freed during the sleep leave gaps, which may have no pages.
        if (auto const parts = clipSorted(mRanges, mNext->second.range); !parts.empty())
        {
            if (parts.back().end > limit)
            {
                return;
            }
            queue(mNext->second, parts);
        }
    }
}

void PackedRestore::queue(SavedPiece& piece, std::span<Range const> parts)
{
    auto& track = mPipeline.nextTrack();
    auto const saved = piece.getBytes();
    auto const offsetOf = [&](Address address) { return static_cast<std::uint32_t>(address - piece.range.begin); };
    // Without a slot the kernel reads the pinned memory itself, which is slower.
    auto* const packed = track.getSlot() != nullptr ? track.getSlot() : saved.data();
    if (piece.isPacked && track.getSlot() != nullptr)
    {
        track.getStream().copy(saved.data(), packed, saved.size());
    }
    for (auto const part : parts)
    {
        if (!piece.isPacked)
        {
            track.getStream().copy(&saved[offsetOf(part.begin)], toPointer(part.begin), part.size());
            continue;
        }
        kernels::UnpackArguments const arguments{packed, static_cast<std::uint32_t>(saved.size()),
            static_cast<std::byte*>(toPointer(piece.range.begin)), offsetOf(piece.range.end), offsetOf(part.begin),
            offsetOf(part.end)};
        track.launch(arguments, arguments.countBlocks());
    }
    if (piece.noteBytes != 0 && parts.front() == piece.range)
    {
        mPipeline.queueFingerprints(piece, false, track);
        mFingerprinted.push_back(&piece);
    }
}

void PackedRestore::finish()
{
    mPipeline.finish();
    std::ranges::for_each(mFingerprinted, [](SavedPiece* piece) { piece->hasFingerprints = true; });
}

} // namespace tensorhold
