#include "interop/framework/pieceSupply.h"

#include "core/invariant.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "memory/pool/access.h"
#include "memory/runtime/tagTable.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold::detail::framework
{
namespace
{

constexpr std::size_t kPieceUnit = 2 * kMiB;

// A source's segments are often registered with a network card, which is slow, so middling allocations share one.
constexpr std::size_t kLargestSharing = 10 * kMiB;
constexpr std::size_t kSharedSegment = 2 * kLargestSharing;

} // namespace

void freeAfterDevice(DevicePool& pool, Address block)
{
    auto const device = pool.getDevice();
    pool::addUse(pool, block, {Milestone::ofDevice(device), Timeline::Key::ofDevice(device), true});
    pool.free(toPointer(block));
}

Range PieceSupply::take(std::size_t size, ArenaId arena, PrivatePool::Tip tip)
{
    std::scoped_lock const lock{mGrowthMutex};
    if (!mQuietStream)
    {
        DeviceGuard const onDevice{mPool.getDevice()};
        RelaxedCapture const relaxed;
        mQuietStream.emplace();
    }
    auto piece = takeIdle(roundUp(size - tip.freeBytes, kPieceUnit), arena);
    if (piece.begin != tip.end && piece.size() < size)
    {
        mPool.free(toPointer(piece.begin), *mQuietStream);
        piece = takeIdle(roundUp(size, kPieceUnit), arena);
    }
    pool::setSubdivided(mPool, piece.begin, true);
    return piece;
}

Range PieceSupply::takeIdle(std::size_t size, ArenaId arena)
{
    PurposeScope const piece{Purpose::kPIECE};
    auto const waits = mPool.getStats().streamWaits;
    // DevicePool::allocate would make room under our lock, and that can wait for a Python thread that wants the lock.
    auto const address = pool::allocateForFramework(mPool, size, Timeline{*mQuietStream, mPool.getDevice()}, arena);
    if (mPool.getStats().streamWaits != waits)
    {
        // At the limit the pool has given out another stream's memory, and made the quiet stream wait for it.
        Fence::afterStream(mQuietStream->get(), mPool.getDevice())->synchronize();
    }
    return {address, address + size};
}

void PieceSupply::giveBack(Range piece)
{
    pool::setSubdivided(mPool, piece.begin, false);
    logFailure([&] { freeAfterDevice(mPool, piece.begin); });
}

Range PieceSupply::take(SegmentSource& source, std::size_t size, Stream stream, bool mayShare)
{
    bool const shares = mayShare && pool::classOf(size) == pool::kLARGE && size < kLargestSharing;
    auto const bytes = shares ? kSharedSegment : roundUp(size, kPieceUnit);
    try
    {
        if (!countSourceBytes(static_cast<std::ptrdiff_t>(bytes)))
        {
            std::scoped_lock const lock{mLimitMutex};
            fail<OutOfMemory>(
                "allocate: a segment of {} bytes would pass the limit of {} bytes", bytes, mLimit.value_or(0));
        }
        DeviceGuard const onDevice{mPool.getDevice()};
        RelaxedCapture const relaxed;
        auto* segment = source.allocate(bytes, stream);
        if (segment == nullptr)
        {
            mPool.trim();
            segment = source.allocate(bytes, stream);
        }
        if (segment == nullptr)
        {
            fail<OutOfMemory>("allocate: the pool's own allocator has no room for a segment of {} bytes", bytes);
        }
        return {toAddress(segment), toAddress(segment) + bytes};
    }
    catch (...)
    {
        countSourceBytes(-static_cast<std::ptrdiff_t>(bytes));
        throw;
    }
}

void PieceSupply::giveBack(SegmentSource& source, Range segment, Stream stream)
{
    countSourceBytes(-static_cast<std::ptrdiff_t>(segment.size()));
    DeviceGuard const onDevice{mPool.getDevice()};
    source.free(toPointer(segment.begin), segment.size(), stream);
}

bool PieceSupply::countSourceBytes(std::ptrdiff_t change)
{
    std::scoped_lock const lock{mLimitMutex};
    mSourceBytes += static_cast<std::size_t>(change);
    if (mLimit)
    {
        mPool.setLimit(getPoolsShare());
    }
    return !mLimit || mPool.getStats().reservedBytes + mSourceBytes <= *mLimit;
}

void PieceSupply::setLimit(std::optional<std::size_t> bytes)
{
    std::scoped_lock const lock{mLimitMutex};
    if (!mLimit)
    {
        mPoolsOwnLimit = mPool.getLimit();
    }
    mLimit = bytes;
    mPool.setLimit(getPoolsShare());
}

std::size_t PieceSupply::getPoolsShare() const noexcept
{
    return mLimit ? std::min(mPoolsOwnLimit, subtractOrZero(*mLimit, mSourceBytes)) : mPoolsOwnLimit;
}

void PieceSupply::validate() const
{
    std::scoped_lock const lock{mLimitMutex};
    require(!mLimit || mPool.getLimit() <= getPoolsShare(), "the pool may have only what the sources leave");
}

} // namespace tensorhold::detail::framework
