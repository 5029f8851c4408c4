#pragma once

#include "interop/framework/privatePool.h"

#include <atomic>
#include <mutex>

namespace tensorhold::detail::framework
{

//! Fetches the pieces of one device's private pools, from the device's pool or from a SegmentSource, under one limit.
//! Thread-safe. It may wait for the device and call a source, so the caller holds no lock unless a method allows it.
//!
//! Invariant: while there is a limit, the device's pool may have only what the sources leave of it.
class PieceSupply
{
public:
    explicit PieceSupply(DevicePool& pool) noexcept
        : mPool{pool}
    {
    }

    //! Takes memory that no queued work uses: `size` bytes or more, less what is free at `tip` if it begins there.
    [[nodiscard]] Range take(std::size_t size, ArenaId arena, PrivatePool::Tip tip);
    //! Work on any stream may still use the piece. Does not wait, so the caller may hold its lock.
    void giveBack(Range piece);

    //! Takes a segment of `size` bytes or more. With `mayShare`, a middling size gets room for another as well.
    [[nodiscard]] Range take(SegmentSource& source, std::size_t size, Stream stream, bool mayShare);
    //! No queued work uses the segment.
    void giveBack(SegmentSource& source, Range segment, Stream stream);

    //! Without `bytes`, the pool's own limit holds again.
    void setLimit(std::optional<std::size_t> bytes);

    //! Takes no lock.
    [[nodiscard]] std::size_t getSourceBytes() const noexcept
    {
        return mSourceBytes;
    }

    void validate() const;

private:
    [[nodiscard]] Range takeIdle(std::size_t size, ArenaId arena);
    [[nodiscard]] std::size_t getPoolsShare() const noexcept;
    //! Adds to the sources' bytes. False if they and the pool are now over the limit.
    bool countSourceBytes(std::ptrdiff_t change);

    DevicePool& mPool;

    std::mutex mGrowthMutex; //!< Held for a whole take from the pool, so that its pieces follow each other.
    //! Runs nothing, so what is allocated on it is idle for every stream and tied to no graph.
    std::optional<CudaStream> mQuietStream;

    mutable std::mutex mLimitMutex; //!< Guards changes to the three below. Never held together with the other mutex.
    std::optional<std::size_t> mLimit;
    std::size_t mPoolsOwnLimit{};
    std::atomic<std::size_t> mSourceBytes{};
};

//! Frees a block of `pool` that work on any stream of the device may still use.
void freeAfterDevice(DevicePool& pool, Address block);

} // namespace tensorhold::detail::framework
