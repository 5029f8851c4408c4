#include "copy/backup/packedBackup.h"

#include "core/sizeMath.h"
#include "memory/runtime/tagTable.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/core/byteSize.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <system_error>

namespace tensorhold
{
namespace
{

//! A shorter piece is copied as it is, each time, since that takes no longer than a kernel and the wait for it.
constexpr std::size_t kLeastForKernels = 256 * kKiB;

//! Each chunk is pinned while the GPU copies into the one before.
constexpr std::size_t kMostBytesForAChunk = 512 * kMiB;

//! Transfers are quickest between well aligned addresses.
constexpr std::size_t kPinnedAlignment = 256;

//! The cuts are at fixed addresses, so that a tensor which comes or goes leaves the other pieces as they were.
std::vector<Range> cutIntoPieces(std::span<Range const> ranges)
{
    std::vector<Range> pieces;
    for (auto rest : ranges)
    {
        while (!rest.empty())
        {
            auto const end = std::min(rest.end, roundUp(rest.begin + 1, BackupPipeline::kLargestPiece));
            pieces.push_back({std::exchange(rest.begin, end), end});
        }
    }
    return pieces;
}

std::byte* bytesAt(Address address) noexcept
{
    return static_cast<std::byte*>(toPointer(address));
}

//! `notes` are a piece's. With `compares`, their first word is then 1 if `range` has changed.
void queueFingerprints(
    Range range, std::byte* notes, bool compares, BackupPipeline const& pipeline, BackupPipeline::Track const& track)
{
    std::memset(notes, 0, sizeof(std::uint32_t));
    kernels::FingerprintArguments const arguments{bytesAt(range.begin), static_cast<std::uint32_t>(range.size()),
        pipeline.getKey(), notes + kPinnedAlignment, compares ? notes : nullptr};
    track.launch(arguments, arguments.countBlocks());
}

} // namespace

PackedBackup::PackedBackup(int device, TagId tag)
    : mDevice{device}
    , mArena{tagOf(tag).backupBytes}
{
}

void PackedBackup::save(std::span<Range const> ranges)
{
    auto pieces = cutIntoPieces(ranges);
    auto const largest = pieces.empty() ? 0 : std::ranges::max(pieces, {}, &Range::size).size();
    if (mControl.empty() && largest >= kLeastForKernels)
    {
        prepareKernels();
    }
    BackupPipeline pipeline{mDevice, mControl, largest, sumSizes(pieces)};
    dropOutdated(pieces, pipeline);
    std::erase_if(pieces, [this](Range piece) { return mPieces.contains(piece.end); });
    add(std::move(pieces), pipeline);
    pipeline.finish();
    mArena.unpinEmptyChunks();
}

void PackedBackup::prepareKernels()
{
    try
    {
        loadCopyKernels(mDevice);
    }
    catch (OutOfMemory const&)
    {
        return;
    }
    mControl = mArena.take(BackupPipeline::kControlBytes, 0);
}

void PackedBackup::drawKey()
{
    constexpr std::size_t kMostAtOnce = 256;
    for (std::size_t offset = 0; offset < kernels::kKeyBytes; offset += kMostAtOnce)
    {
        if (getentropy(&mControl[offset], kMostAtOnce) != 0)
        {
            fail("wake: getentropy: {}", std::generic_category().message(errno));
        }
    }
}

void PackedBackup::dropOutdated(std::span<Range const> wanted, BackupPipeline& pipeline)
{
    for (auto& [end, piece] : mPieces)
    {
        auto const same = std::ranges::lower_bound(wanted, end, {}, &Range::end);
        piece.hasFingerprints = piece.hasFingerprints && same != wanted.end() && *same == piece.range;
        if (piece.hasFingerprints)
        {
            queueFingerprints(piece.range, piece.block.data(), true, pipeline, pipeline.nextTrack());
        }
    }
    pipeline.finish();
    for (auto next = mPieces.begin(); next != mPieces.end();)
    {
        auto const each = next++;
        if (auto const& piece = each->second;
            !piece.hasFingerprints || kernels::load<std::uint32_t>(piece.block.data()) != 0)
        {
            mArena.give(mPieces.extract(each).mapped().block);
        }
    }
}

void PackedBackup::add(std::vector<Range> ranges, BackupPipeline& pipeline)
{
    // The short pieces come last, and so fill the ends of the chunks.
    std::ranges::stable_sort(ranges, std::greater{}, &Range::size);
    auto bytesLeft = sumSizes(ranges);
    std::size_t bytesDone = 0;
    std::size_t bytesPinned = 0;
    for (auto const range : ranges)
    {
        auto& track = pipeline.nextTrack();
        Piece piece{range, {}};
        auto bytes = range.size();
        if (!mControl.empty() && range.size() >= kLeastForKernels)
        {
            auto const tiles = kernels::countTiles(static_cast<std::uint32_t>(range.size()));
            piece.noteBytes
                = kPinnedAlignment + roundUp(std::size_t{tiles} * kernels::kFingerprintBytes, kPinnedAlignment);
            bytes = track.getSlot() != nullptr ? std::min(bytes, track.pack(range)) : bytes;
            piece.isPacked = bytes < range.size();
        }
        auto const blockBytes = piece.noteBytes + roundUp(bytes, kPinnedAlignment);
        bytesDone += range.size();
        bytesPinned += blockBytes;
        // How well the rest will pack is a guess, so a new chunk is for no more bytes than that guess rests on. Pieces
        // differ a little, and a hundredth more lets the last one fit.
        auto const expected = static_cast<double>(std::min({bytesLeft, bytesDone, kMostBytesForAChunk}))
            * static_cast<double>(bytesPinned) / static_cast<double>(bytesDone);
        piece.block = mArena.take(blockBytes, static_cast<std::size_t>(expected * (piece.isPacked ? 1.01 : 1)));
        bytesLeft -= range.size();
        mPieces.emplace(range.end, piece);
        track.getStream().copy(piece.isPacked ? track.getSlot() : bytesAt(range.begin), piece.getBytes().data(), bytes);
    }
}

void PackedBackup::restore(std::span<Range const> ranges)
{
    std::size_t largest = 0;
    for (auto& [end, piece] : mPieces)
    {
        piece.hasFingerprints = false;
        largest = std::max(largest, piece.isPacked ? piece.getBytes().size() : 0);
    }
    if (!mControl.empty())
    {
        drawKey();
    }
    BackupPipeline pipeline{mDevice, mControl, largest};
    std::vector<Piece*> fingerprinted;
    for (auto& [end, piece] : mPieces)
    {
        // Blocks that were freed during the sleep leave gaps, which may have no pages.
        std::vector<Range> parts;
        for (auto next = std::ranges::upper_bound(ranges, piece.range.begin, {}, &Range::end);
             next != ranges.end() && next->begin < end; ++next)
        {
            parts.push_back({std::max(next->begin, piece.range.begin), std::min(next->end, end)});
        }
        if (parts.empty())
        {
            continue;
        }
        auto& track = pipeline.nextTrack();
        restoreParts(piece, parts, track);
        if (piece.noteBytes != 0 && parts.front() == piece.range)
        {
            queueFingerprints(piece.range, piece.block.data(), false, pipeline, track);
            fingerprinted.push_back(&piece);
        }
    }
    pipeline.finish();
    std::ranges::for_each(fingerprinted, [](Piece* piece) { piece->hasFingerprints = true; });
}

void PackedBackup::restoreParts(Piece const& piece, std::span<Range const> parts, BackupPipeline::Track& track)
{
    auto const saved = piece.getBytes();
    auto const offsetOf = [&](Address address) { return static_cast<std::uint32_t>(address - piece.range.begin); };
    if (!piece.isPacked)
    {
        for (auto const part : parts)
        {
            track.getStream().copy(&saved[offsetOf(part.begin)], bytesAt(part.begin), part.size());
        }
        return;
    }
    // Without a slot the kernel reads the pinned memory itself, which is slower.
    auto* packed = saved.data();
    if (track.getSlot() != nullptr)
    {
        packed = track.getSlot();
        track.getStream().copy(saved.data(), packed, saved.size());
    }
    for (auto const part : parts)
    {
        kernels::UnpackArguments const arguments{packed, static_cast<std::uint32_t>(saved.size()),
            bytesAt(piece.range.begin), offsetOf(piece.range.end), offsetOf(part.begin), offsetOf(part.end)};
        track.launch(arguments, arguments.countBlocks());
    }
}

} // namespace tensorhold
