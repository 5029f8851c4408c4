#pragma once

#include "core/rangeAllocator.h"
#include "core/sizeMath.h"
#include "core/spinLock.h"
#include "lifetime/timeline.h"
#include "memory/pool/rangeCover.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/memory/devicePool.h"

#include <array>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace tensorhold::detail::pool
{

//! The free memory of one arena that one timeline may reuse without waiting.
//!
//! Free ranges always merge, whoever used them last. Which of them are busy, so that the timeline's queued work may
//! still touch them, is tracked apart. The open cover has what was freed since the last poll. A poll seals it behind a
//! milestone, and drops the sealed covers whose milestones are reached.
//! Invariant: every free address that queued work may touch lies in a cover. The rest is idle, for any timeline.
//!
//! Hits change the free ranges and the open cover under the lock of the lane's group, and without the pool's. All else
//! needs the pool's lock. The methods come in two groups, since no driver call may be made under the first lock.
class Lane
{
public:
    Lane(Timeline timeline, ArenaId arena, SpinLock& lock);

    [[nodiscard]] std::unique_lock<SpinLock> lock() const
    {
        return std::unique_lock{mLock};
    }

    // The caller of these has that lock.

    //! `size` is aligned. Returns 0 if nothing fits.
    [[nodiscard]] Address take(std::size_t size) noexcept
    {
        Address address = 0;
        if (classOf(size) == kLARGE)
        {
            auto& free = mStocks[kLARGE].free;
            address = mPreferred == 0 ? free.take(size) : free.take(size, mPreferred);
        }
        else
        {
            auto& recent = mRecent[recentSlot(size)];
            address = recent.size() == size ? std::exchange(recent, {}).begin : mStocks[kSMALL].free.take(size);
        }
        mLevel -= address != 0 ? static_cast<std::int64_t>(size) : 0;
        return address;
    }

    //! Large blocks come from the addresses from here on first, wherever the driver has put the other regions.
    void prefer(Address begin) noexcept
    {
        mPreferred = begin;
    }

    //! Takes back a block that queued work may still use.
    void give(Range block)
    {
        auto const sizeClass = classOf(block.size());
        markBusy(sizeClass, block);
        mLevel += static_cast<std::int64_t>(block.size());
        ++mFreesSinceEvent;
        if (sizeClass == kSMALL)
        {
            mHasRecent = true;
            std::swap(block, mRecent[recentSlot(block.size())]);
        }
        if (!block.empty())
        {
            mStocks[sizeClass].free.give(block);
        }
    }

    //! Whether recordEvent should follow a free. A foreign stream can be fenced only while it is named, and an event
    //! costs several hits. So it gets one while its lane is new or others want its memory. Otherwise it gets one only
    //! when more is free than ever before or, after many frees, as much. That is how a step of a workload ends.
    [[nodiscard]] bool isEventDue() const noexcept
    {
        bool const endsStep = mLevel == mHighestLevel && mFreesSinceEvent >= kFreesInAStep;
        return mEventsWanted > 0 || mLevel > mHighestLevel || endsStep;
    }

    //! Says that the work queued up to now may use `range`.
    void markBusy(SizeClass sizeClass, Range range)
    {
        mStocks[sizeClass].open.add(range);
        if (mState != nullptr)
        {
            mEpoch = mState->getEpoch();
        }
    }

    [[nodiscard]] bool isBusy(SizeClass sizeClass, Range range) const noexcept;

    //! True if queued work may still use some of the free ranges of a class.
    [[nodiscard]] bool hasBusy(SizeClass sizeClass) const noexcept;

    //! True until a poll finds the work before each free finished, even if what was freed is live again.
    [[nodiscard]] bool hasWork() const noexcept
    {
        return hasOpenWork() || !mSealed.empty();
    }

    //! The end of the work that may use the ranges that are busy now. It may have its fence already.
    [[nodiscard]] Milestone getLastWork() const;

    //! All the free ranges of a class, merged. The caller may add to them.
    [[nodiscard]] RangeAllocator& stock(SizeClass sizeClass);

    //! Moves the ranges that no queued work uses to `idle`. Returns whether there were any.
    bool surrender(SizeClass sizeClass, RangeAllocator& idle);

    [[nodiscard]] bool empty() const noexcept
    {
        return !mHasRecent && mStocks[kSMALL].free.empty() && mStocks[kLARGE].free.empty();
    }

    //! Says that another timeline has looked for memory here.
    void noteDemand() noexcept;

    //! Closes the open covers, so that a poll can tell of them. Returns false instead while many are sealed already.
    bool seal();

    //! The free ranges of a class, not all merged, after a check of their invariants.
    [[nodiscard]] std::vector<Range> validate(SizeClass sizeClass) const;

    // The caller of these has only the pool's lock.

    //! Places the fences of the sealed covers, and finds out what work has finished.
    void poll(DeviceFences& deviceFences);

    //! Adds to `fences` those that, once passed, let a poll find all present work finished. A graph has none.
    void listFences(DeviceFences& deviceFences, Fences& fences);

    //! Seals a foreign stream's open covers behind an event. Only during a call that named the stream.
    void recordEvent();

    //! True if sealed memory waits for a fence on the whole device that has not been placed.
    [[nodiscard]] bool lacksDeviceFence() const noexcept
    {
        return !mSealed.empty() && mSealed.back().milestone.waitsForWholeDevice();
    }

    //! True for a foreign stream with sealed memory that no event covers.
    [[nodiscard]] bool isSilent() const noexcept;

    //! True if it also has made no free between two demands, as happens once the stream is destroyed.
    [[nodiscard]] bool seemsAbandoned() const noexcept
    {
        return mHasIgnoredDemand && isSilent();
    }

    //! The host has waited for the whole device, and drew `fenceNumber` just before.
    void noteDeviceAwaited(std::uint64_t fenceNumber);

    //! Takes all of `other`'s ranges, if `waitFor` makes this timeline wait for the milestone that it is given, and
    //! returns true.
    bool inherit(Lane& other, std::function<bool(Milestone&)> const& waitFor);

    [[nodiscard]] Timeline const& getTimeline() const noexcept
    {
        return mTimeline;
    }

    [[nodiscard]] ArenaId getArena() const noexcept
    {
        return mArena;
    }

private:
    static constexpr int kRecentBits = 6;
    static constexpr std::size_t kMostSealed = 16;
    static constexpr std::uint64_t kFreesInAStep = 128;

    struct Stock
    {
        RangeAllocator free;
        RangeCover open;
        bool mayHaveIdle{};
    };

    struct Sealed
    {
        Milestone milestone;
        std::array<RangeCover, 2> covers;
    };

    [[nodiscard]] static std::size_t recentSlot(std::size_t size) noexcept
    {
        return hashToBits(size / kBlockAlignment, kRecentBits);
    }

    [[nodiscard]] bool hasOpenWork() const noexcept;
    //! The end of all the work that may use this lane's ranges. Makes no driver call.
    [[nodiscard]] Milestone mark() const;
    //! With `mayJoin`, the open covers become part of the last sealed ones, which then wait as long as they do.
    void sealOpenWork(bool mayJoin);
    [[nodiscard]] RangeCover allBusy(SizeClass sizeClass) const;

    StreamState* mState;    //!< Set for a known stream outside capture, if the milestones are its own.
    std::uint64_t mEpoch{}; //!< That stream's, when a range last became busy.
    Address mPreferred{};
    std::int64_t mLevel{};      //!< The bytes that frees have given, less those that hits have taken.
    std::int64_t mHighestLevel; //!< At any event. Out of reach unless the lane records events.
    std::uint64_t mFreesSinceEvent{};
    int mEventsWanted;
    bool mHasIgnoredDemand{};
    bool mHasRecent{};
    std::array<Stock, 2> mStocks;
    //! The last small block freed of each of some sizes, not yet merged: a hit on one costs the same in any heap.
    std::array<Range, std::size_t{1} << kRecentBits> mRecent{};
    std::vector<Sealed> mSealed; //!< Oldest first.
    Timeline mTimeline;
    ArenaId mArena;
    SpinLock& mLock;
};

} // namespace tensorhold::detail::pool
