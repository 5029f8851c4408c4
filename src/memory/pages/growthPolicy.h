#pragma once

#include "memory/pages/moveHistory.h"
#include "memory/pages/planner.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace tensorhold::detail::pool
{

//! Decides how much a pool spends on new pages, and how large they are. Every rule scales with the workload.
//! Invariant: streams get headroom only once they have contended, and then within fixed bounds.
class GrowthPolicy
{
public:
    //! What the pool holds when `size` bytes are asked of `zone`.
    struct Situation
    {
        std::size_t peakUsedBytes{}; //!< With the request.
        std::size_t largeBlocks{};
        std::size_t reservedBytes{};
        std::size_t allowance{};
        std::size_t granularity{};
    };

    //! After a trim, past contention and past moves no longer justify headroom.
    void restart()
    {
        mIsContended = false;
        mSharingStreams = 0;
        mHeadroomPerStream = 0;
        mMoves = {};
        mEarnedTarget = 0;
    }

    [[nodiscard]] bool hasRecurringMoves() const noexcept
    {
        return mMoves.isRecurring();
    }

    //! The growth that the move earns is added to the `reservedBytes` of now.
    void noteMove(MoveHistory::Move move, std::size_t reservedBytes);

    //! The most to reserve in order to end moves. It leaves an eighth of `ceiling` to requests that have no other way.
    [[nodiscard]] std::size_t getEarnedTarget(std::size_t ceiling) const noexcept
    {
        return std::min(mEarnedTarget, getRoomyCeiling(ceiling));
    }

    [[nodiscard]] static std::size_t getRoomyCeiling(std::size_t ceiling) noexcept
    {
        return ceiling - ceiling / 8;
    }

    //! One stream took `size` bytes from another, during allocation number `allocation`, with `streams` in the pool.
    void noteHandover(std::uint64_t allocation, std::size_t size, std::size_t streams) noexcept;

    //! True once streams that run side by side have kept taking memory from each other. They then take only what they
    //! need, and new pages come before another stream's memory while the headroom for each lasts.
    [[nodiscard]] bool isContended() const noexcept
    {
        return mIsContended;
    }

    //! A miss has looked whether other streams' queued work keeps large blocks from it.
    void noteBacklog(std::uint64_t allocation, bool othersAreBusy) noexcept;

    [[nodiscard]] bool hasBacklog() const noexcept
    {
        return mHasBacklog;
    }

    //! A fence placed only at a miss lands behind all that the host has queued since the free. While streams have a
    //! backlog they are therefore polled between misses too, this often for each. Any thread may ask.
    [[nodiscard]] bool isPolling() const noexcept
    {
        return mIsPolling.load(std::memory_order_relaxed);
    }

    static constexpr std::uint32_t kAllocationsBetweenPolls = 256;

    void notePoll(std::uint64_t allocation) noexcept;

    //! The most that a patient pool reserves without first waiting for other streams' memory.
    [[nodiscard]] static std::size_t getPatientCeiling(std::size_t peakUsedBytes) noexcept;

    //! Up to this many reserved bytes, new pages are preferred to reusing others.
    [[nodiscard]] std::size_t getTargetBytes(std::size_t peakUsedBytes) const noexcept;

    [[nodiscard]] Budget budgetFor(Zone const& zone, std::size_t size, Situation const& now) const noexcept;

    void validate() const;

private:
    MoveHistory mMoves;
    std::size_t mEarnedTarget{};
    std::atomic<bool> mIsPolling{};
    std::uint64_t mLastPoll{};
    bool mHasBacklog{};
    std::uint64_t mWindowStart{};
    std::uint64_t mHandovers{};
    bool mIsContended{};
    std::size_t mSharingStreams{};
    std::size_t mHeadroomPerStream{};
};

} // namespace tensorhold::detail::pool
