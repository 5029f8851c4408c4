#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/detail/interop/framework/types.h"

#include <chrono>

namespace tensorhold::detail::framework
{

struct HostStats
{
    struct Calls
    {
        std::int64_t count{};
        std::chrono::microseconds total{};
        std::chrono::microseconds least{};
        std::chrono::microseconds most{};
    };

    Gauge blocks;
    Gauge blockBytes;
    Gauge chunks;
    Gauge chunkBytes;
    Calls pinning;
    Calls unpinning;
};

//! A framework's pinned memory: small blocks share chunks, and a larger one that finds no room gets an exact chunk.
//! Thread-safe.
//!
//! A private pool has chunks of its own, for the threads that are routed to it. Its idle chunks are unpinned when its
//! last user and route are gone, and the others by a later trim.
class TENSORHOLD_API PinnedCache
{
public:
    //! Makes no driver call.
    PinnedCache();
    PinnedCache(PinnedCache const&) = delete;
    PinnedCache& operator=(PinnedCache const&) = delete;
    ~PinnedCache();

    //! `bytes` is not 0. The block comes from the pool that this thread is routed to.
    [[nodiscard]] Allocation allocate(std::size_t bytes, std::shared_ptr<void> context = nullptr);
    //! Throws Error unless `block` is live. In a forked child it does nothing, and returns an empty allocation.
    Allocation free(void* block);

    //! Keeps the block that contains `address` from reuse until the stream's work is done: that queued at the free on
    //! a lasting stream, or by now on another. If the stream is capturing, until its graph is gone. False if there is
    //! no such block.
    bool recordStream(void const* address, Stream stream);
    //! As recordStream, but does nothing unless the stream is capturing.
    void keepForCapture(void const* block, Stream stream);

    //! Makes a private pool with one user.
    void createPool(PoolId pool);
    [[nodiscard]] bool hasPool(PoolId pool) const;
    //! Adds a user. False unless the pool exists and has one.
    bool retainPool(PoolId pool);
    //! Does nothing for a pool that createPool did not make.
    void releasePool(PoolId pool);
    //! Each open route counts too.
    [[nodiscard]] int getUserCount(PoolId pool) const;

    //! Routes this thread's requests to a pool that has a user. The latest route wins, and must be the first to end.
    //! Those that a thread leaves open end with it.
    void beginRoute(PoolId pool);
    void endRoute(PoolId pool);

    //! Unpins the idle chunks, as trimPinned does too.
    void trim();

    [[nodiscard]] HostStats getStats() const;
    void resetPeaks();
    void resetTotals();
    //! The chunks, by address. A freed block shows as free even while a stream or a graph keeps it.
    [[nodiscard]] std::vector<Segment> listSegments() const;

private:
    struct State;

    std::shared_ptr<State> mState;
};

} // namespace tensorhold::detail::framework
