#include "copy/backup/pipeline.h"

#include "core/sizeMath.h"
#include "tensorhold/core/byteSize.h"

#include <numeric>

namespace tensorhold
{
namespace
{

//! On the current device.
std::size_t findFreeBytes()
{
    std::size_t available{};
    std::size_t total{};
    check(driver().memGetInfo(&available, &total), "cuMemGetInfo");
    return available;
}

//! Pinned memory takes 2 MiB of the GPU's for each GiB. We allow twice that, and 4 MiB for rounding.
std::size_t boundPageTables(std::size_t pinnedBytes) noexcept
{
    return pinnedBytes / 256 + 4 * kMiB;
}

} // namespace

BackupPipeline::BackupPipeline(
    int device, std::span<std::byte> control, std::size_t largestPiece, std::size_t bytesToPin)
    : mTracks{Track{device}, Track{device}}
    , mKey{control.data()}
{
    constexpr std::size_t kCursorBytes = 256;
    auto const trackBytes
        = kCursorBytes + roundUp(kernels::countTableBytes(kLargestPiece) + largestPiece, kCursorBytes);
    auto const stagingBytes = kernels::kKeyBytes + mTracks.size() * trackBytes;
    if (control.empty() || (bytesToPin != 0 && findFreeBytes() < stagingBytes + boundPageTables(bytesToPin)))
    {
        return;
    }
    try
    {
        mStaging.emplace(device, stagingBytes);
    }
    catch (OutOfMemory const&)
    {
        return;
    }
    mKey = mStaging->get();
    mTracks[0].mStream.copy(control.data(), mStaging->get(), kernels::kKeyBytes);
    auto* next = mStaging->get() + kernels::kKeyBytes;
    for (auto& track : mTracks)
    {
        track.mCursor = next;
        track.mSlot = next + kCursorBytes;
        // The tracks can share these, since `pack` waits for its kernel.
        track.mPayloadBytes = control.data() + kernels::kKeyBytes;
        check(driver().memsetD8Async(toDevicePointer(next), 0, kCursorBytes, track.mStream.get()), "cuMemsetD8Async");
        next += trackBytes;
    }
    finish();
}

void BackupPipeline::finish() const
{
    for (auto const& track : mTracks)
    {
        track.mStream.finish();
    }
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
