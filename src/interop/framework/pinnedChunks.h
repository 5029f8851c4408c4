#pragma once

#include "core/sizeMath.h"
#include "memory/host/pinnedBlock.h"
#include "memory/runtime/addressMap.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/detail/interop/framework/pinnedCache.h"
#include "tensorhold/memory/memoryPool.h"

#include <mutex>

// Where a PinnedCache's memory comes from.

namespace tensorhold::detail::framework
{

//! Shared with the chunks' source, which a graph can keep alive beyond the cache.
struct PinnedLedger
{
    using Clock = std::chrono::steady_clock;

    std::mutex mutex; //!< Guards the two below.
    HostStats stats;
    AddressMap<PoolId> chunks;

    [[nodiscard]] void* pin(std::size_t bytes, PoolId pool)
    {
        auto const start = Clock::now();
        auto* const chunk = pinBlock(bytes, OnFork::kSHARED);
        std::scoped_lock const guard{mutex};
        chunks.insert({toAddress(chunk), toAddress(chunk) + bytes}, pool);
        count(stats.pinning, start, static_cast<std::int64_t>(bytes));
        return chunk;
    }

    void unpin(void* chunk, std::size_t bytes)
    {
        auto const start = Clock::now();
        // First, since another thread may get the same address as soon as it is unpinned.
        std::unique_lock guard{mutex};
        chunks.extract(toAddress(chunk));
        guard.unlock();
        unpinBlock(chunk);
        guard.lock();
        count(stats.unpinning, start, -static_cast<std::int64_t>(bytes));
    }

    //! `bytes` is negative for a free.
    void countBlock(std::int64_t bytes)
    {
        std::scoped_lock const guard{mutex};
        stats.blocks.change(bytes > 0 ? 1 : -1);
        stats.blockBytes.change(bytes);
    }

private:
    void count(HostStats::Calls& calls, Clock::time_point start, std::int64_t bytes)
    {
        auto const time = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start);
        ++calls.count;
        calls.total += time;
        calls.least = calls.least.count() == 0 ? time : std::min(calls.least, time);
        calls.most = std::max(calls.most, time);
        stats.chunks.change(bytes > 0 ? 1 : -1);
        stats.chunkBytes.change(bytes);
    }
};

//! The chunks of one pool of a PinnedCache. Small blocks share chunks, and a larger one that finds no room gets an
//! exact chunk. Thread-safe.
class PinnedChunks
{
public:
    PinnedChunks(PoolId pool, std::shared_ptr<PinnedLedger> const& ledger)
        : mSmall{kSmallChunk, pool, ledger}
        , mLarge{0, pool, ledger}
    {
    }

    [[nodiscard]] void* take(std::size_t bytes)
    {
        void* block{};
        // Whole pages keep large blocks aligned for direct I/O.
        auto const size
            = bytes > kLargestSmall && bytes <= pool::kLargestBlock ? roundUp(bytes, hostPageSize()) : bytes;
        poolFor(bytes).allocateImpl(&block, size);
        return block;
    }

    //! The block is not reused until the uses that were logged for it are over.
    void give(void* block, std::size_t bytes)
    {
        poolFor(bytes).deallocateImpl(block, bytes);
    }

    //! Unpins the idle chunks. Any thread that pins memory may call this, even one that is growing these pools.
    void trim()
    {
        mSmall.trim();
        trimLarge();
    }

    void trimLarge()
    {
        mLarge.trim();
    }

    [[nodiscard]] std::size_t getReservedSize() const
    {
        return mSmall.getReservedSize() + mLarge.getReservedSize();
    }

private:
    static constexpr std::size_t kLargestSmall = kMiB;
    static constexpr std::size_t kSmallChunk = 2 * kMiB;

    struct ChunkPool : MemoryPoolCore
    {
        ChunkPool(std::size_t chunkSize, PoolId pool, std::shared_ptr<PinnedLedger> const& ledger)
            : MemoryPoolCore{chunkSize,
                {MemoryType::kPINNED, [ledger, pool](std::size_t bytes) { return ledger->pin(bytes, pool); },
                    [ledger](void* chunk, std::size_t bytes) { ledger->unpin(chunk, bytes); },
                    /*isThreadSafe=*/true, /*keepsChunkSize=*/true}}
        {
        }

        using MemoryPoolCore::allocateImpl;
        using MemoryPoolCore::deallocateImpl;
    };

    [[nodiscard]] ChunkPool& poolFor(std::size_t bytes) noexcept
    {
        return bytes <= kLargestSmall ? mSmall : mLarge;
    }

    ChunkPool mSmall;
    ChunkPool mLarge;
};

} // namespace tensorhold::detail::framework
