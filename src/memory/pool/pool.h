#pragma once

#include "core/forkWatch.h"
#include "core/spinLock.h"
#include "memory/pool/liveBlocks.h"
#include "memory/runtime/checker.h"

#include <mutex>

namespace tensorhold::detail::pool
{

//! What a DevicePool is made of; that header has the contracts. It has the lock, the hit, and the one loop that
//! unlocks, waits and retries. Invariant: the lock guards all its parts, and is never held while the host waits for the
//! device.
class Pool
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

    [[nodiscard]] Address allocate(std::size_t bytes, StreamRef stream, ArenaId arena, UsedBy usedBy);
    void free(Address address, StreamRef stream, UsedBy usedBy);
    //! The slow paths of those two, for a caller that has the timeline. `bytes` is not 0. Pressure is not asked.
    [[nodiscard]] Address allocate(std::size_t bytes, Timeline const& timeline, ArenaId arena);
    void free(Address address, Timeline const& timeline);

    //! See access.h.
    bool addUse(Address address, Use const& use);
    [[nodiscard]] bool extendUse(Address address, StreamState const& stream);

    [[nodiscard]] bool owns(Address address);
    void trim(std::size_t keepBytes);
    void destroyArena(ArenaId arena);

    //! Waits for all pending frees, and makes their memory idle.
    void settle(char const* operation);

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
    [[nodiscard]] bool isQuick(StreamRef stream, StreamState*& state) const noexcept;
    //! Changes `arena` to the tag's own if it has to. False leaves the request to the slow path.
    [[nodiscard]] bool admitsQuickly(Label label, std::size_t bytes, ArenaId& arena) const noexcept;

    [[nodiscard]] Address allocateSlowly(std::size_t bytes, StreamRef stream, ArenaId arena, UsedBy usedBy);
    [[nodiscard]] Address allocateBlock(std::size_t bytes, Timeline const& timeline, ArenaId arena);
    void freeSlowly(Address address, StreamRef stream, UsedBy usedBy);
    //! Without a timeline, the block waits for all work on `device`.
    void freeChecked(Address address, Timeline const* timeline, int device);
    void freeBlock(Address address, Timeline const* timeline, int device);

    SpinLock mLock;
    ForkWatch mFork;
    StreamState* mLegacyStream{};
    PoolParts mParts;
    Trimmer mTrimmer{mParts};
    Grower mGrower{mParts, mTrimmer};
    Reclaimer mReclaimer{mParts, mTrimmer, mGrower};
    LiveBlocks mBlocks{mParts, mGrower, mReclaimer};
    Checker* const mChecker = Checker::get();
    bool mMayBeObserved = true;
};

} // namespace tensorhold::detail::pool
