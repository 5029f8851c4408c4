#include "copy/backup/pipeline.h"

#include "core/sizeMath.h"

#include <unistd.h>

#include <cstring>
#include <numeric>
#include <system_error>

namespace tensorhold
{
namespace
{

constexpr std::size_t kCursorBytes = 256;

std::size_t countTrackBytes(std::size_t largestPiece) noexcept
{
    return kCursorBytes + roundUp(kernels::countTableBytes(BackupPipeline::kLargestPiece) + largestPiece, kCursorBytes);
}

} // namespace

void BackupPipeline::drawKey(std::span<std::byte> control)
{
    constexpr std::size_t kMostAtOnce = 256;
    for (std::size_t offset = 0; offset < kernels::kKeyBytes; offset += kMostAtOnce)
    {
        if (getentropy(&control[offset], kMostAtOnce) != 0)
        {
            fail("no random key for fingerprints: getentropy: {}", std::generic_category().message(errno));
        }
    }
}

std::size_t BackupPipeline::findFreeBytes() const
{
    std::size_t available{};
    std::size_t total{};
    callOn(mDevice, "cuMemGetInfo", driver().memGetInfo, &available, &total);
    return available;
}

std::size_t BackupPipeline::countStagingBytes(std::size_t largestPiece) noexcept
{
    return kernels::kKeyBytes + std::tuple_size_v<decltype(mTracks)> * countTrackBytes(largestPiece);
}

std::byte* BackupPipeline::findStaging(std::size_t bytes, std::size_t spareBytes)
{
    if (mLent)
    {
        return mLent->size() >= bytes ? mLent->data() : nullptr;
    }
    if (findFreeBytes() < bytes + spareBytes)
    {
        return nullptr;
    }
    try
    {
        return mStaging.emplace(mDevice, bytes).get();
    }
    catch (OutOfMemory const&)
    {
        return nullptr;
    }
}

bool BackupPipeline::prepareKernels(std::span<std::byte> control, std::size_t largestPiece, std::size_t spareBytes)
{
    if (hasSlots())
    {
        return true;
    }
    mKey = control.data();
    auto* const staging = findStaging(countStagingBytes(largestPiece), spareBytes);
    if (staging == nullptr)
    {
        return false;
    }
    mKey = staging;
    mTracks[0].mStream.copy(control.data(), staging, kernels::kKeyBytes);
    auto* next = staging + kernels::kKeyBytes;
    for (auto& track : mTracks)
    {
        track.mCursor = next;
        track.mSlot = next + kCursorBytes;
        // The tracks can share these, since `pack` waits for its kernel.
        track.mPayloadBytes = control.data() + kernels::kKeyBytes;
        track.mStream.zero({toAddress(next), toAddress(next) + kCursorBytes});
        next += countTrackBytes(largestPiece);
    }
    mTracks[1].mStream.follow(mTracks[0].mStream);
    return true;
}

void BackupPipeline::queueFingerprints(SavedPiece const& piece, bool compares, Track& track) const
{
    std::memset(piece.getChangedWord(), 0, sizeof(std::uint32_t));
    kernels::FingerprintArguments const arguments{static_cast<std::byte*>(toPointer(piece.range.begin)),
        static_cast<std::uint32_t>(piece.range.size()), mKey, piece.getFingerprints(),
        compares ? piece.getChangedWord() : nullptr};
    track.launch(arguments, arguments.countBlocks());
}

Fences BackupPipeline::placeFences()
{
    Fences fences;
    std::ranges::for_each(mTracks, [&fences](Track& track) { track.mStream.addFenceTo(fences); });
    return fences;
}

void BackupPipeline::finish()
{
    std::ranges::for_each(mTracks, [](Track& track) { track.mStream.finish(); });
}

std::size_t BackupPipeline::Track::pack(Range data)
{
    auto const bytes = static_cast<std::uint32_t>(data.size());
    auto const tiles = kernels::countTiles(bytes);
    launch(kernels::PackArguments{static_cast<std::byte const*>(toPointer(data.begin)), bytes, mSlot, mCursor,
               mCursorValue, mPayloadBytes},
        tiles);
    // The kernel writes its sizes to the host itself. A copy of them would queue behind the other track's piece.
    mStream.finish();
    auto const* const sizes = reinterpret_cast<std::uint32_t const*>(mPayloadBytes);
    auto const payloads = std::accumulate(sizes, sizes + tiles, std::uint32_t{0});
    mCursorValue += payloads;
    return kernels::countTableBytes(bytes) + payloads;
}

} // namespace tensorhold
