#include "copy/backup/packedSave.h"

#include "core/sizeMath.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>

namespace tensorhold
{
namespace
{

//! A shorter piece is copied as it is, each time, since that takes no longer than a kernel and the wait for it.
constexpr std::size_t kLeastForKernels = 256 * kKiB;

//! Each chunk is pinned while the GPU copies into the one before.
constexpr std::size_t kMostBytesForAChunk = 512 * kMiB;

//! The pages of so many unchanged pieces can go while the GPU compares the later ones.
constexpr std::size_t kComparisonsPerFence = 16;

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

//! Its comparison is complete.
bool hasChanged(SavedPiece const& piece) noexcept
{
    return kernels::load<std::uint32_t>(piece.getChangedWord()) != 0;
}

//! Among the pieces that end above `address`.
template <typename Predicate>
void dropPiecesIf(SavedPieces& saved, Address address, Predicate const& predicate)
{
    for (auto next = saved.byEnd.upper_bound(address); next != saved.byEnd.end();)
    {
        if (auto const each = next++; predicate(each->second))
        {
            if (each->second.unpinned.empty())
            {
                saved.arena.give(each->second.block);
            }
            saved.byEnd.erase(each);
        }
    }
}

} // namespace

PackedSave::PackedSave(SavedPieces& saved, std::vector<Range> const& ranges, Address savedBelow, LentStaging staging)
    : mSaved{saved}
    , mSavedEarlierBelow{savedBelow}
    , mPipeline{saved.device, staging}
{
    setUnsaved(cutIntoPieces(ranges));
    mLargestPiece = mUnsaved.empty() ? 0 : std::ranges::max(mUnsaved, {}, &Range::size).size();
    dropPiecesIf(mSaved, mSavedEarlierBelow,
        [this](SavedPiece const& piece)
        {
            auto const same = std::ranges::lower_bound(mUnsaved, piece.range.end, {}, &Range::end);
            return !piece.hasFingerprints || same == mUnsaved.end() || *same != piece.range;
        });
    if (mSaved.byEnd.upper_bound(mSavedEarlierBelow) != mSaved.byEnd.end())
    {
        prepareKernels();
        queueComparisons();
    }
}

void PackedSave::setUnsaved(std::vector<Range> pieces)
{
    mUnsaved = std::move(pieces);
    mBytesBefore = {0};
    std::ranges::for_each(
        mUnsaved, [this](Range piece) { mBytesBefore.push_back(mBytesBefore.back() + piece.size()); });
    mNext = mSavedCount = 0;
}

bool PackedSave::prepareKernels()
{
    if (mSaved.control.empty())
    {
        try
        {
            loadCopyKernels(mSaved.device);
        }
        catch (OutOfMemory const&)
        {
            return false;
        }
        mSaved.control = mSaved.arena.take(BackupPipeline::kControlBytes, 0);
    }
    return mPipeline.prepareKernels(
        mSaved.control, mLargestPiece, boundPageTables(mBytesBefore.back() - mBytesBefore[mNext]));
}

void PackedSave::queueComparisons()
{
    std::size_t count = 0;
    for (auto next = mSaved.byEnd.upper_bound(mSavedEarlierBelow); next != mSaved.byEnd.end();)
    {
        auto const& [end, piece] = *next++;
        mPipeline.queueFingerprints(piece, true, mPipeline.nextTrack());
        if (++count % kComparisonsPerFence == 0 || next == mSaved.byEnd.end())
        {
            mComparisons.push_back({end, mPipeline.placeFences()});
        }
    }
}

Address PackedSave::advance()
{
    if (!mComparisons.empty())
    {
        readComparisons();
    }
    else if (mNext < mUnsaved.size())
    {
        mIsShortOfRoom = !mPipeline.hasSlots() && mPipeline.findFreeBytes() < boundPageTables(kMostBytesForAChunk);
        if (mIsShortOfRoom)
        {
            sendNextUnpinned();
        }
        else
        {
            sendNext();
        }
    }
    if (mNext < mUnsaved.size())
    {
        return mUnsaved[mSavedCount].begin;
    }
    mPipeline.finish();
    mSaved.arena.unpinEmptyChunks();
    return kAllAddresses.end;
}

void PackedSave::readComparisons()
{
    auto const [end, fences] = std::move(mComparisons.front());
    mComparisons.pop_front();
    std::ranges::for_each(fences, &Fence::synchronize);
    for (; mNext < mUnsaved.size() && mUnsaved[mNext].end <= end; mSavedCount = ++mNext)
    {
        if (auto const kept = mSaved.byEnd.find(mUnsaved[mNext].end);
            kept == mSaved.byEnd.end() || hasChanged(kept->second))
        {
            mComparisons.clear();
            break;
        }
    }
    if (mComparisons.empty())
    {
        dropChanged();
    }
}

void PackedSave::dropChanged()
{
    mPipeline.finish();
    dropPiecesIf(mSaved, mSavedEarlierBelow, hasChanged);
    std::erase_if(mUnsaved, [this](Range piece) { return mSaved.byEnd.contains(piece.end); });
    setUnsaved(std::move(mUnsaved));
}

void PackedSave::sendNext()
{
    SavedPiece piece{mUnsaved[mNext]};
    auto bytes = piece.range.size();
    bool const usesKernels = bytes >= kLeastForKernels;
    if (usesKernels)
    {
        mIsShortOfRoom = !prepareKernels();
    }
    // The tracks take turns, so the piece before the last is now in the backup.
    auto& track = mPipeline.nextTrack();
    track.getStream().finish();
    mSavedCount = std::max(mSavedCount, subtractOrZero(mNext, 1));

    if (usesKernels && !mSaved.control.empty())
    {
        auto const tiles = kernels::countTiles(static_cast<std::uint32_t>(bytes));
        piece.noteBytes = kPinnedAlignment + roundUp(std::size_t{tiles} * kernels::kFingerprintBytes, kPinnedAlignment);
        bytes = track.getSlot() != nullptr ? std::min(bytes, track.pack(piece.range)) : bytes;
        piece.isPacked = bytes < piece.range.size();
    }
    auto const blockBytes = piece.noteBytes + roundUp(bytes, kPinnedAlignment);
    mBytesSent += blockBytes;
    piece.block = mSaved.arena.take(blockBytes, guessChunkBytes(piece.isPacked));
    mSaved.byEnd.emplace(piece.range.end, piece);
    track.getStream().copy(
        piece.isPacked ? track.getSlot() : toPointer(piece.range.begin), piece.getBytes().data(), bytes);
    ++mNext;
}

void PackedSave::sendNextUnpinned()
{
    auto const range = mUnsaved[mNext];
    SavedPiece piece{.range = range, .unpinned = std::vector<std::byte>(range.size())};
    piece.block = piece.unpinned;
    auto const block = mSaved.byEnd.emplace(range.end, std::move(piece)).first->second.block;
    mPipeline.nextTrack().getStream().copy(toPointer(range.begin), block.data(), block.size());
    mPipeline.finish();
    mBytesSent += block.size();
    mSavedCount = ++mNext;
}

std::size_t PackedSave::guessChunkBytes(bool isPacked) const
{
    // How well the rest will pack is a guess, so a chunk is for no more bytes than that guess rests on. It is for whole
    // pieces. They differ a little, and a hundredth more lets the last one fit.
    auto const bytesDone = mBytesBefore[mNext + 1];
    auto const mostEnd = mBytesBefore[mNext] + std::min(bytesDone, kMostBytesForAChunk);
    auto const bytes = *std::prev(std::ranges::upper_bound(mBytesBefore, mostEnd)) - mBytesBefore[mNext];
    auto const ratio = static_cast<double>(mBytesSent) / static_cast<double>(bytesDone);
    return static_cast<std::size_t>(static_cast<double>(bytes) * ratio * (isPacked ? 1.01 : 1));
}

} // namespace tensorhold
