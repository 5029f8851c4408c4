#pragma once

#include "core/forkWatch.h"
#include "core/spinLock.h"
#include "memory/pool/hits.h"
#include "memory/pool/liveBlocks.h"
#include "memory/runtime/checker.h"

#include <mutex>
#include <span>

namespace tensorhold::detail::pool
{

//! What a DevicePool is made of; that header has the contracts. It tries a hit first. For the rest it has the pool's
//! lock, and the one loop that unlocks, waits and retries.
//! Invariants: no hit waits for that lock, except during a LaneTable::Pause; it is never held while the host waits for
//! the device.
class Pool : public std::enable_shared_from_this<Pool>
{
public:
    explicit Pool(PoolOptions const& options);
    Pool(Pool const&) = delete;
    Pool& operator=(Pool const&) = delete;
    ~Pool();

    [[nodiscard]] static Pool& of(DevicePool& pool) noexcept
    {
        return *pool.mPool;
    }

    [[nodiscard]] static std::shared_ptr<Pool> share(DevicePool& pool) noexcept
    {
        return pool.mPool;
    }

    //! For memory that only `stream` uses unannounced.
    [[nodiscard]] Address allocate(std::size_t bytes, StreamRef const& stream, ArenaId arena);
    void free(Address address, StreamRef const& stream);

    //! Asks Pressure for room if need be. `bytes` is not 0, and `alignment` is a power of two, at least that of a
    //! block.
    [[nodiscard]] Address allocateSlowly(std::size_t bytes, StreamRef stream, ArenaId arena,
        UsedBy usedBy = UsedBy::kOWN_STREAM, std::size_t alignment = kBlockAlignment);

    //! A stream on which nothing is ever queued or freed. What it gets with UsedBy::kANY_STREAM is therefore idle.
    [[nodiscard]] StreamRef getQuietStream();

    //! As allocate and free, for memory that any stream may use. `bytes` is not 0. Pressure is not asked.
    [[nodiscard]] Address allocateForFramework(std::size_t bytes, StreamRef stream, ArenaId arena, FrameworkNote note);
    void freeForFramework(Address address, StreamRef stream);

    //! For a caller that has the timeline. `bytes` is not 0. Pressure is not asked.
    [[nodiscard]] Address allocate(std::size_t bytes, Timeline const& timeline, ArenaId arena, FrameworkNote note = {},
        std::size_t alignment = kBlockAlignment);
    void free(Address address, Timeline const& timeline);

    //! The live block that begins at `address`, found as a hit finds it: without a lock, and not at every address.
    //! Otherwise it has no bytes.
    [[nodiscard]] Block findBlockQuickly(Address address) const noexcept
    {
        auto const* const region = mParts.pages.findRegionQuickly(address);
        return region != nullptr ? region->blocks.at(address) : Block{};
    }

    //! See access.h.
    [[nodiscard]] Address allocateIfHit(std::size_t bytes, StreamRef const& stream, ArenaId arena, FrameworkNote note);
    [[nodiscard]] Address allocateIfHit(std::size_t bytes, Timeline const& timeline, ArenaId arena, FrameworkNote note);
    [[nodiscard]] bool freeIfHit(Address address, std::span<StreamRef const> streams);

    //! These have a lock of their own.
    [[nodiscard]] Accounts& getAccounts() noexcept
    {
        return mParts.accounts;
    }

    //! See access.h.
    bool addUse(Address address, Use const& use);
    [[nodiscard]] bool extendUse(Address address, StreamState const& stream);

    [[nodiscard]] bool owns(Address address);
    void trim(std::size_t keepBytes);
    void destroyArena(ArenaId arena);

    //! Waits for all pending frees, but not past a `deadline`, and makes the memory of those that are done idle.
    void settle(char const* operation, std::optional<std::chrono::steady_clock::time_point> deadline = {});

    //! Null stops observing. A new observer is first told of the memory that is live. Does nothing if there is one
    //! already, or after stopObserving.
    void setObserver(std::unique_ptr<PoolObserver> observer);

    //! For good. The observer is told that all memory has gone.
    void stopObserving();

    //! What the classes of memory/ work with while they have the lock.
    struct Locked
    {
        PoolParts& parts;
        Trimmer& trimmer;
        Reclaimer& reclaimer;
        LiveBlocks& blocks;
        std::unique_lock<SpinLock> guard;
    };

    //! Throws Error, naming `operation`, in a forked child.
    [[nodiscard]] Locked lock(char const* operation);

    //! Calls `attempt(Locked&, HostWait&)` until its result is true or not 0, and returns that. In between, it unlocks
    //! and waits for what the attempt has listed.
    template <typename Attempt>
    auto retry(char const* operation, Attempt const& attempt)
    {
        for (HostWait wait;; wait.run())
        {
            auto locked = lock(operation);
            if (auto const result = attempt(locked, wait))
            {
                return result;
            }
        }
    }

    //! -1 for host pages.
    [[nodiscard]] int getDevice() const noexcept
    {
        return mParts.device;
    }

    [[nodiscard]] bool canMap() const noexcept
    {
        return mParts.canMap();
    }

    //! True in a child forked after the pool was made. The pages, and perhaps the lock, are the parent's.
    [[nodiscard]] bool isInherited() const noexcept
    {
        return mFork.isInherited();
    }

private:
    //! Finds the key of the stream's timeline with the fewest driver calls. False leaves that to Timeline.
    [[nodiscard]] bool identify(StreamRef const& stream, Timeline::Key& key) const noexcept;
    [[nodiscard]] Timeline timelineOf(StreamRef stream, UsedBy usedBy) const;

    //! A hit with its upkeep. 0 or false leaves the request to the slow path.
    [[nodiscard]] Address tryAllocate(
        std::size_t bytes, StreamRef const& stream, ArenaId arena, UsedBy usedBy, FrameworkNote note);
    [[nodiscard]] bool tryFree(Region& region, Address address, StreamRef const& stream, UsedBy usedBy);

    using Upkeep = void (LiveBlocks::*)(Lane&);
    //! After a hit that has asked for it. If the lock is taken this does nothing, and a later hit asks again.
    void tend(Upkeep upkeep, Timeline const& timeline, ArenaId arena);
    void tend(Upkeep upkeep, StreamRef stream, UsedBy usedBy, ArenaId arena);

    void freeSlowly(Address address, StreamRef stream, UsedBy usedBy);
    //! Without a timeline, the block waits for all work on `device`.
    void freeChecked(Address address, Timeline const* timeline, int device);
    void freeBlock(Address address, Timeline const* timeline, int device);

    //! An observer and the checker see only the slow path.
    void pauseHitsIfWatched();

    ForkWatch mFork;
    StreamState* mLegacyStream{};
    PoolParts mParts;
    Hits mHits{mParts};
    alignas(64) SpinLock mLock;
    Trimmer mTrimmer{mParts};
    Grower mGrower{mParts, mTrimmer};
    Reclaimer mReclaimer{mParts, mTrimmer, mGrower};
    LiveBlocks mBlocks{mParts, mGrower, mReclaimer};
    Checker* const mChecker = Checker::get();
    std::optional<LaneTable::Pause> mWatchersPause;
    bool mMayBeObserved = true;
    std::mutex mQuietStreamMutex;
    std::optional<CudaStream> mQuietStream;
};

} // namespace tensorhold::detail::pool
