#include "tensorhold/memory/memoryPool.h"

#include "core/fail.h"
#include "core/forkWatch.h"
#include "core/sizeMath.h"
#include "device/driver.h"
#include "lifetime/releases.h"
#include "lifetime/useLog.h"
#include "memory/host/segmentList.h"
#include "memory/runtime/checker.h"
#include "memory/runtime/ledger.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>
#include <optional>
#include <unordered_map>

namespace tensorhold
{
namespace detail
{

class MemoryPoolCore::Impl
{
public:
    Impl(std::size_t initialChunkSize, ChunkSource source)
        : chunkSize{initialChunkSize}
        , mSource{std::move(source)}
    {
        if (mSource.memoryType == MemoryType::kGPU)
        {
            mGpuUseInterest.emplace();
        }
    }

    void* allocate(std::size_t bytes)
    {
        constexpr std::size_t kLargest = std::numeric_limits<std::size_t>::max() / kAlignment * kAlignment;
        if (bytes > kLargest)
        {
            fail("MemoryPool::allocate: {} bytes are above the largest block, {} bytes", bytes, kLargest);
        }
        if (isInherited())
        {
            failForked("MemoryPool::allocate");
        }
        auto const tag = currentTagLabel().tag;
        LedgerEntry entry{mSource.memoryType, -1, bytes, kAlignment};
        bool const isGuarded = mIsChecked && bytes < kLargest;
        auto const size = std::max(roundUp(bytes + (isGuarded ? Checker::kGuardBytes : 0), kAlignment), kAlignment);
        auto* block = tryTake(size, kGlance);
        block = block != nullptr ? block : growAndTake(size);
        if (isGuarded)
        {
            Checker::get()->guard({block, bytes, -1, tag, this}, nullptr);
        }
        return entry.commit(block);
    }

    void deallocate(void* block)
    {
        std::unique_lock lock{mutex};
        auto const live = mLive.find(block);
        if (live == mLive.end())
        {
            fail("MemoryPool::deallocate: {} is not a live block: it was freed already, or allocated elsewhere", block);
        }
        mBusy.push_front({block, takeUses(block, live->second)});
        usedSize -= live->second;
        mLive.erase(live);
        eraseFromLedger(block);
        if (mIsChecked)
        {
            quarantineLatest(lock);
            return;
        }
        // The block is freed whatever a query says: if one fails, it only stays busy for longer.
        detail::logFailure([this] { reclaim(kGlance); });
    }

    void trim()
    {
        mIsChecked ? Checker::get()->drain(this) : void();
        std::scoped_lock const sourceLock{mSource.isThreadSafe ? mTrimMutex : mSourceMutex};
        std::unique_lock lock{mutex};
        reclaim(kAll);
        auto chunks = segments.removeFreeChunks();
        lock.unlock();
        release(std::move(chunks), {});
        releaseOverdue();
    }

    void releaseAll()
    {
        mIsChecked ? Checker::get()->forget(this) : void();
        detail::logFailure([this] { trim(); });
        auto uses = usesOfBusyBlocks();
        for (auto const& [block, size] : mLive)
        {
            eraseFromLedger(block);
            uses.add(takeUses(block, size));
        }
        release(segments.getChunks(), std::move(uses));
    }

    //! True in a forked child, unless the memory is the CPU's. The chunks, and perhaps the locks, are the parent's.
    [[nodiscard]] bool isInherited() const noexcept
    {
        return mSource.memoryType != MemoryType::kCPU && isDriverInherited();
    }

    std::mutex mutex; //!< Guards `segments`, `usedSize`, mLive and mBusy. Never held while the source is called.
    SegmentList segments;
    std::size_t usedSize{};
    std::atomic<std::size_t> chunkSize;

private:
    //! Freed, but still used by work that is queued or captured.
    struct BusyBlock
    {
        void* block;
        UseSet uses;
    };

    static constexpr std::size_t kGlance = 4;
    static constexpr std::size_t kAll = std::numeric_limits<std::size_t>::max();

    //! Keeps the block that was just freed busy while the checker has it, unless a graph uses it.
    void quarantineLatest(std::unique_lock<std::mutex>& lock)
    {
        auto& [block, uses] = mBusy.front();
        auto pending = uses;
        auto hold = std::make_shared<HoldToken>();
        uses.add({.hold = hold});
        auto const* const address = block;
        lock.unlock();
        if (auto const guarded = Checker::get()->takeGuarded(address);
            guarded && pending.awaitQueuedWork() && pending.isOver())
        {
            Checker::get()->quarantine(*guarded, std::move(hold));
        }
    }

    //! Frees busy blocks whose uses are over, in rotation, until it has met `patience` that are still busy.
    void reclaim(std::size_t patience)
    {
        for (auto left = mBusy.size(); left > 0 && patience > 0; --left)
        {
            if (mBusy.front().uses.isOver())
            {
                segments.giveBack(mBusy.front().block);
                mBusy.pop_front();
            }
            else
            {
                mBusy.splice(mBusy.end(), mBusy, mBusy.begin());
                --patience;
            }
        }
    }

    void* tryTake(std::size_t size, std::size_t patience)
    {
        std::scoped_lock const lock{mutex};
        reclaim(patience);
        return take(size);
    }

    void* take(std::size_t size)
    {
        auto* const block = segments.take(size);
        if (block != nullptr)
        {
            try
            {
                mLive.emplace(block, size);
            }
            catch (...)
            {
                segments.giveBack(block);
                throw;
            }
            usedSize += size;
        }
        return block;
    }

    void* growAndTake(std::size_t size)
    {
        PurposeScope const untagged{Purpose::kINTERNAL}; // Its blocks are counted, and so not its chunks.
        std::scoped_lock const sourceLock{mSourceMutex};
        // Another thread may have grown the pool while this one waited.
        if (auto* const block = tryTake(size, kAll))
        {
            return block;
        }
        auto const wanted = std::max(size, chunkSize.load());
        try
        {
            return takeFromNewChunk(size, wanted);
        }
        catch (OutOfMemory const&)
        {
            mIsChecked ? Checker::get()->drain(this) : void();
            auto uses = usesOfBusyBlocks();
            uses.awaitQueuedWork();
            if (auto* const block = tryTake(size, kAll))
            {
                return block;
            }
            // After a wait the same request may succeed, since the source can trim the chunks that became idle.
            if (size == wanted && uses.empty())
            {
                throw;
            }
        }
        return takeFromNewChunk(size, size);
    }

    void* takeFromNewChunk(std::size_t size, std::size_t newChunkSize)
    {
        SegmentList::Chunk const chunk{mSource.allocate(newChunkSize), newChunkSize};
        std::unique_lock lock{mutex};
        try
        {
            segments.append(chunk);
        }
        catch (...)
        {
            lock.unlock();
            release({chunk}, {});
            throw;
        }
        // Raised only now, or one impossible request would make every later chunk impossible.
        chunkSize = std::max(chunkSize.load(), size);
        return take(size);
    }

    UseSet usesOfBusyBlocks()
    {
        UseSet uses;
        std::scoped_lock const lock{mutex};
        for (auto const& busy : mBusy)
        {
            uses.add(busy.uses);
        }
        return uses;
    }

    void release(std::vector<SegmentList::Chunk> chunks, UseSet uses) const
    {
        releaseAfter(std::move(uses),
            [deallocate = mSource.deallocate, chunks = std::move(chunks)]
            {
                for (auto const& chunk : chunks)
                {
                    detail::logFailure([&] { deallocate(chunk.base, chunk.size); });
                }
            });
    }

    ChunkSource mSource;
    //! Only memory that the host can reach is painted.
    bool const mIsChecked = Checker::get() != nullptr
        && (mSource.memoryType == MemoryType::kCPU || mSource.memoryType == MemoryType::kPINNED);
    //! Taken before `mutex`. Recursive, since PinnedAllocator trims the process's pool even while that pool grows.
    std::recursive_mutex mSourceMutex;
    //! A trim takes this instead if the source is thread-safe, so that two pools which trim each other as they grow
    //! cannot deadlock. It still makes a trim wait for the chunks that another thread's trim is releasing.
    std::recursive_mutex mTrimMutex;
    std::unordered_map<void*, std::size_t> mLive;
    std::list<BusyBlock> mBusy;
    std::optional<GpuUseInterest> mGpuUseInterest;
};

MemoryPoolCore::MemoryPoolCore(std::size_t chunkSize, ChunkSource source)
    : mImpl{std::make_unique<Impl>(chunkSize, std::move(source))}
{
}

MemoryPoolCore::~MemoryPoolCore()
{
    if (!mImpl->isInherited())
    {
        detail::logFailure([this] { mImpl->releaseAll(); });
    }
}

void MemoryPoolCore::allocateImpl(void** block, std::size_t bytes)
{
    *block = mImpl->allocate(bytes);
}

void MemoryPoolCore::deallocateImpl(void* block, std::size_t /*bytes*/)
{
    mImpl->isInherited() ? eraseFromLedger(block) : mImpl->deallocate(block);
}

void MemoryPoolCore::trim()
{
    if (!mImpl->isInherited())
    {
        mImpl->trim();
    }
}

std::size_t MemoryPoolCore::getChunkSize() const
{
    return mImpl->chunkSize;
}

void MemoryPoolCore::setChunkSize(std::size_t bytes)
{
    if (mImpl->isInherited())
    {
        return;
    }
    std::scoped_lock const lock{mImpl->mutex};
    mImpl->chunkSize = bytes;
}

std::size_t MemoryPoolCore::getUsedSize() const
{
    if (mImpl->isInherited())
    {
        return 0;
    }
    std::scoped_lock const lock{mImpl->mutex};
    return mImpl->usedSize;
}

std::size_t MemoryPoolCore::getReservedSize() const
{
    if (mImpl->isInherited())
    {
        return 0;
    }
    std::scoped_lock const lock{mImpl->mutex};
    return mImpl->segments.getReservedSize();
}

std::list<MemorySegment> const& MemoryPoolCore::getMemorySegments() const
{
    return mImpl->segments.getSegments();
}

void MemoryPoolCore::logSegments() const
{
    if (mImpl->isInherited())
    {
        return;
    }
    std::scoped_lock const lock{mImpl->mutex};
    for (auto const& segment : getMemorySegments())
    {
        logMessage(LogLevel::kDEBUG,
            formatText("MemoryPool: chunk {}, offset {}: {} bytes {}", segment.basePointer, segment.offset,
                segment.size, segment.tag != nullptr ? "in use" : "free"));
    }
}

} // namespace detail

template <>
MemoryPool<PinnedAllocator>& PoolAllocator<PinnedAllocator>::getPool()
{
    static auto& pool = *new PoolType;
    return pool;
}

} // namespace tensorhold
