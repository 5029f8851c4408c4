#pragma once

#include "core/rangeAllocator.h"
#include "core/sizeMath.h"
#include "lifetime/timeline.h"
#include "memory/pool/rangeCover.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/memory/devicePool.h"

#include <array>
#include <utility>
#include <vector>

namespace tensorhold::detail::pool
{

//! The free memory of one arena that one timeline may reuse without waiting. Not thread-safe.
//!
//! Free ranges always merge, whoever used them last. Which of them are busy, so that the timeline's queued work may
//! still touch them, is tracked apart. The open cover has what was freed since the last poll. A poll seals it behind a
//! milestone, and drops the sealed covers whose milestones are reached.
//! Invariant: every free address that queued work may touch lies in a cover. The rest is idle, for any timeline.
class Lane
{
public:
    Lane(Timeline timeline, ArenaId arena);

    //! `size` is aligned. Returns 0 if nothing fits.
    [[nodiscard]] Address take(std::size_t size) noexcept
    {
        if (classOf(size) == kLARGE)
        {
            return mStocks[kLARGE].free.take(size);
        }
        auto& recent = mRecent[recentSlot(size)];
        return recent.size() == size ? std::exchange(recent, {}).begin : mStocks[kSMALL].free.take(size);
    }

    //! Takes back a block that queued work may still use. On a foreign stream, call noteWork first.
    void give(Range block)
    {
        auto const sizeClass = classOf(block.size());
        markBusy(sizeClass, block);
        if (mState != nullptr)
        {
            mEpoch = mState->getEpoch();
        }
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

    //! Says that the work queued up to now may use what is marked busy. Only during a call that named the stream.
    void noteWork();

    void markBusy(SizeClass sizeClass, Range range)
    {
        mStocks[sizeClass].open.add(range);
    }

    [[nodiscard]] bool isBusy(SizeClass sizeClass, Range range) const noexcept;

    //! True if queued work may still use some of the free ranges of a class.
    [[nodiscard]] bool hasBusy(SizeClass sizeClass) const noexcept;

    //! True until a poll finds the work before each free finished, even if what was freed is live again.
    [[nodiscard]] bool hasWork() const noexcept
    {
        return hasOpenWork() || !mSealed.empty();
    }

    //! The end of all the work that may use this lane's ranges.
    [[nodiscard]] Milestone mark() const;

    //! The end of the work that may use the ranges that are busy now. Unlike mark, it may have its fence already.
    [[nodiscard]] Milestone getLastWork() const;

    //! All the free ranges of a class, merged. The caller may add to them.
    [[nodiscard]] RangeAllocator& stock(SizeClass sizeClass);

    //! Finds out what work has finished, and seals the open covers so that a later poll can tell of them.
    void poll(DeviceFences& deviceFences);

    //! Adds to `fences` those that, once passed, let a poll find all present work finished. A graph has none.
    void listFences(DeviceFences& deviceFences, Fences& fences);

    //! Moves the ranges that no queued work uses to `idle`. Returns whether there were any.
    bool surrender(SizeClass sizeClass, RangeAllocator& idle);

    //! Takes all of `other`'s ranges, once this timeline waits for other.getLastWork() and noteWork has been called.
    void inherit(Lane& other);

    [[nodiscard]] bool empty() const noexcept
    {
        return !mHasRecent && mStocks[kSMALL].free.empty() && mStocks[kLARGE].free.empty();
    }

    //! The free ranges of a class, not all merged, after a check of their invariants.
    [[nodiscard]] std::vector<Range> validate(SizeClass sizeClass) const;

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
    void clearBusy() noexcept;
    void seal(Milestone milestone);
    [[nodiscard]] RangeCover allBusy(SizeClass sizeClass) const;

    StreamState* mState;    //!< Set for a known stream outside capture, if the milestones are its own.
    std::uint64_t mEpoch{}; //!< That stream's, when a range last became busy.
    bool mHasRecent{};
    std::array<Stock, 2> mStocks;
    //! The last small block freed of each of some sizes, not yet merged: a hit on one costs the same in any heap.
    std::array<Range, std::size_t{1} << kRecentBits> mRecent{};
    std::vector<Sealed> mSealed; //!< Oldest first.
    Milestone mLatest;           //!< A foreign stream's, from the last noteWork.
    Timeline mTimeline;
    ArenaId mArena;
};

} // namespace tensorhold::detail::pool
