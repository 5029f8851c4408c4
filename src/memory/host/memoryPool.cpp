#include "tensorhold/memory/memoryPool.h"

#include "core/forkWatch.h"
#include "core/sizeMath.h"
#include "device/driver.h"
#include "lifetime/releases.h"
#include "lifetime/retireList.h"
#include "lifetime/useLog.h"
#include "memory/host/chunkLayout.h"
#include "memory/runtime/allocationTable.h"
#include "memory/runtime/checker.h"
#include "memory/runtime/ledger.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/memory/pinned.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>
#include <optional>

namespace tensorhold
{
namespace detail
{

//! Invariant: each block of the layout is either live, or freed and waiting in mBusy until nothing uses it.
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
        auto entry = Pressure::retryIfShort(getLastShortage(),
            [&] {
                return LedgerEntry{mSource.memoryType, -1, bytes, kAlignment};
            });
        bool const isGuarded = mIsChecked && bytes < kLargest;
        auto const size = std::max(roundUp(bytes + (isGuarded ? Checker::kGuardBytes : 0), kAlignment), kAlignment);
        auto* block = tryTake(size, Look::kQUICK);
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
        auto const live = mLive.extract(toAddress(block));
        if (!live)
        {
            failNotLive("MemoryPool::deallocate", block);
        }
        usedSize -= live->range.size();
        eraseFromLedger(block);
        auto uses = takeUses(block, live->range.size());
        uses.close();
        if (mIsChecked)
        {
            quarantine(live->value, std::move(uses), lock);
            return;
        }
        if (isIdle(uses))
        {
            layout.giveBack(live->value);
        }
        else
        {
            mBusy.add(live->value, std::move(uses));
        }
        // The block is freed whatever a query says, so a failure here must not reach the caller.
        logFailure([this] { reclaim(Look::kQUICK); });
    }

    void trim()
    {
        if (mIsChecked)
        {
            Checker::get()->drain(this);
        }
        std::scoped_lock const sourceLock{mSource.isThreadSafe ? mTrimMutex : mSourceMutex};
        std::unique_lock lock{mutex};
        reclaim(Look::kTHOROUGH);
        auto chunks = layout.takeFreeChunks();
        lock.unlock();
        release(std::move(chunks), {});
        releaseOverdue();
    }

    void releaseAll()
    {
        if (mIsChecked)
        {
            Checker::get()->forget(this);
        }
        logFailure([this] { trim(); });
        auto uses = usesOfBusyBlocks();
        mLive.forEach(
            [&](auto const& live)
            {
                eraseFromLedger(toPointer(live.range.begin));
                uses.add(takeUses(toPointer(live.range.begin), live.range.size()));
            });
        release(layout.listChunks(), std::move(uses));
    }

    //! True in a forked child, unless the memory is the CPU's. The chunks, and perhaps the locks, are the parent's.
    [[nodiscard]] bool isInherited() const noexcept
    {
        return mSource.memoryType != MemoryType::kCPU && isDriverInherited();
    }

    //! Locks `mutex`. The result is false, and holds nothing, if the pool is inherited.
    [[nodiscard]] std::unique_lock<std::mutex> lockUnlessInherited()
    {
        return isInherited() ? std::unique_lock<std::mutex>{} : std::unique_lock{mutex};
    }

    std::mutex mutex; //!< Guards `layout`, `usedSize`, mLive and mBusy. Never held while the source is called.
    ChunkLayout layout;
    std::size_t usedSize{};
    std::atomic<std::size_t> chunkSize;

private:
    //! How hard to look for freed blocks that have become idle.
    enum class Look : bool
    {
        kQUICK, //!< Until a few are found still busy, so that a backlog does not slow every call.
        kTHOROUGH,
    };

    //! False if a query fails, so that the block only stays busy for longer.
    [[nodiscard]] static bool isIdle(UseSet& uses) noexcept
    {
        bool isOver = false;
        logFailure([&] { isOver = uses.empty() || uses.isOver(); });
        return isOver;
    }

    //! Keeps a freed block from reuse while the checker watches it for stray writes. A block that a graph uses is not
    //! watched, since the graph may still write it.
    void quarantine(ChunkLayout::Placed block, UseSet uses, std::unique_lock<std::mutex>& lock)
    {
        auto const* const address = block.segment->tag;
        auto hold = std::make_shared<HoldToken>();
        auto usesWithHold = uses;
        usesWithHold.add({.hold = hold});
        mBusy.add(block, std::move(usesWithHold));
        lock.unlock();
        if (auto const guarded = Checker::get()->takeGuarded(address);
            guarded && uses.awaitQueuedWork() && uses.isOver())
        {
            Checker::get()->quarantine(*guarded, std::move(hold));
        }
    }

    void reclaim(Look look)
    {
        constexpr std::size_t kMostMisses = 4;
        if (mBusy.empty())
        {
            return;
        }
        // takeFinished skips all blocks of a stream once one is busy, so a thorough look asks about each block.
        DeviceFences deviceFences;
        auto const finished = look == Look::kQUICK ? mBusy.takeFinished(deviceFences, kMostMisses)
                                                   : mBusy.takeIf([](auto& busy) { return isIdle(busy.uses); });
        for (auto const& entry : finished)
        {
            layout.giveBack(entry.item);
        }
    }

    void* tryTake(std::size_t size, Look look)
    {
        std::scoped_lock const lock{mutex};
        reclaim(look);
        return take(size);
    }

    void* take(std::size_t size)
    {
        auto const block = layout.take(size);
        if (!block)
        {
            return nullptr;
        }
        auto* const address = block->segment->tag;
        mLive.insert({toAddress(address), toAddress(address) + size}, *block);
        usedSize += size;
        return address;
    }

    //! For the last try before an allocation fails. A lack of CPU memory is no reason to wait for the device.
    [[nodiscard]] Shortage getLastShortage() const noexcept
    {
        return {.memory = mSource.memoryType, .dropsOwners = mSource.memoryType != MemoryType::kCPU};
    }

    void* growAndTake(std::size_t size)
    {
        try
        {
            return Pressure::retryIfShort(
                {mSource.memoryType}, [&] { return takeOrAddChunk(size, std::max(size, chunkSize.load())); });
        }
        catch (OutOfMemory const&)
        {
            // Room can also come from within, from the freed blocks that copies still use.
            usesOfBusyBlocks().awaitQueuedWork();
        }
        return Pressure::retryIfShort(getLastShortage(), [&] { return takeOrAddChunk(size, size); });
    }

    void* takeOrAddChunk(std::size_t size, std::size_t newChunkSize)
    {
        PurposeScope const untagged{Purpose::kINTERNAL}; // Tags count the blocks, so they must skip the chunks.
        Pressure::Pause const pause;
        std::scoped_lock const sourceLock{mSourceMutex};
        // Another thread may have grown the pool while this one waited.
        auto* const block = tryTake(size, Look::kTHOROUGH);
        return block != nullptr ? block : takeFromNewChunk(size, newChunkSize);
    }

    void* takeFromNewChunk(std::size_t size, std::size_t newChunkSize)
    {
        auto const begin = toAddress(mSource.allocate(newChunkSize));
        Range const chunk{begin, begin + newChunkSize};
        std::unique_lock lock{mutex};
        try
        {
            layout.addChunk(chunk);
        }
        catch (Error const&)
        {
            lock.unlock();
            release({chunk}, {});
            throw;
        }
        // Raised only now, or one impossible request would make every later chunk impossible.
        if (!mSource.keepsChunkSize)
        {
            chunkSize = std::max(chunkSize.load(), size);
        }
        return take(size);
    }

    UseSet usesOfBusyBlocks()
    {
        UseSet uses;
        std::scoped_lock const lock{mutex};
        mBusy.forEach([&](auto const& busy) { uses.add(busy.uses); });
        return uses;
    }

    void release(std::vector<Range> chunks, UseSet uses) const
    {
        releaseAfter(std::move(uses),
            [deallocate = mSource.deallocate, chunks = std::move(chunks)]
            {
                for (auto const& chunk : chunks)
                {
                    logFailure([&] { deallocate(toPointer(chunk.begin), chunk.size()); });
                }
            });
    }

    ChunkSource mSource;
    //! The checking mode watches only memory that the host can reach.
    bool const mIsChecked = Checker::get() != nullptr
        && (mSource.memoryType == MemoryType::kCPU || mSource.memoryType == MemoryType::kPINNED);
    //! Held while the source is called. Taken before `mutex`. Recursive, since a source that runs short may trim us.
    std::recursive_mutex mSourceMutex;
    //! A trim takes this instead if the source is thread-safe, so that it does not wait for the pool's growth. It still
    //! makes a trim wait for the chunks that another thread's trim is releasing.
    std::recursive_mutex mTrimMutex;
    AddressMap<ChunkLayout::Placed> mLive;
    RetireList<ChunkLayout::Placed> mBusy;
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
        logFailure([this] { mImpl->releaseAll(); });
    }
}

void MemoryPoolCore::allocateImpl(void** block, std::size_t bytes)
{
    *block = mImpl->allocate(bytes);
}

void MemoryPoolCore::deallocateImpl(void* block, std::size_t /*bytes*/)
{
    if (mImpl->isInherited())
    {
        eraseFromLedger(block);
        return;
    }
    mImpl->deallocate(block);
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
    if (auto const lock = mImpl->lockUnlessInherited())
    {
        mImpl->chunkSize = bytes;
    }
}

std::size_t MemoryPoolCore::getUsedSize() const
{
    auto const lock = mImpl->lockUnlessInherited();
    return lock ? mImpl->usedSize : 0;
}

std::size_t MemoryPoolCore::getReservedSize() const
{
    auto const lock = mImpl->lockUnlessInherited();
    return lock ? mImpl->layout.getReservedSize() : 0;
}

std::list<MemorySegment> const& MemoryPoolCore::getMemorySegments() const
{
    return mImpl->layout.getSegments();
}

void MemoryPoolCore::logSegments() const
{
    auto const lock = mImpl->lockUnlessInherited();
    if (!lock)
    {
        return;
    }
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
    static auto& pool = *[]
    {
        auto* const created = new PoolType;
        Pressure::add(Pressure::Stage::kPOOLS,
            [created](Shortage const& shortage)
            {
                if (shortage.memory != MemoryType::kPINNED)
                {
                    return false;
                }
                auto const before = getPinnedStats().bytes;
                created->trim();
                return getPinnedStats().bytes < before;
            });
        return created;
    }();
    return pool;
}

} // namespace tensorhold
