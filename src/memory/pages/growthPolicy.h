#pragma once

#include "memory/pages/planner.h"

#include <algorithm>
#include <cstdint>
#include <limits>

namespace tensorhold::detail::pool
{

//! Decides how much a pool spends on new pages, and how large they are. Every rule scales with the workload.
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

    //! After a trim, past contention no longer justifies headroom.
    void restart() noexcept
    {
        mSharingStreams = 0;
    }

    //! One stream took memory from another, during allocation number `allocation`, with `streams` in the pool.
    void noteHandover(std::uint64_t allocation, std::size_t streams) noexcept;

    //! True while streams that run side by side keep taking memory from each other. They then take only what they
    //! need, and the pool may grow by a little for each.
    [[nodiscard]] bool isContended(std::uint64_t allocation) const noexcept
    {
        return mSharingStreams != 0 && allocation < mContendedUntil;
    }

    //! A miss has looked whether other streams' queued work keeps large blocks from it.
    void noteBacklog(std::uint64_t allocation, bool othersAreBusy) noexcept;

    [[nodiscard]] bool hasBacklog() const noexcept
    {
        return mHasBacklog;
    }

    //! A fence placed only at a miss lands behind all that the host has queued since the free. While streams have a
    //! backlog they are therefore polled between misses too.
    [[nodiscard]] bool isPollDue(std::uint64_t allocation) const noexcept
    {
        return allocation >= mNextPoll;
    }

    void notePoll(std::uint64_t allocation) noexcept;

    //! The most that a patient pool reserves without first waiting for other streams' memory.
    [[nodiscard]] static std::size_t getPatientCeiling(std::size_t peakUsedBytes) noexcept;

    //! Up to this many reserved bytes, new pages are preferred to reusing others.
    [[nodiscard]] std::size_t getTargetBytes(std::size_t peakUsedBytes) const noexcept;

    [[nodiscard]] Budget budgetFor(Zone const& zone, std::size_t size, Situation const& now) const noexcept;

private:
    static constexpr auto kNever = std::numeric_limits<std::uint64_t>::max();

    std::uint64_t mNextPoll = kNever;
    std::uint64_t mLastPoll{};
    bool mHasBacklog{};
    std::uint64_t mWindowStart{};
    std::uint64_t mHandovers{};
    std::uint64_t mContendedUntil{};
    std::size_t mSharingStreams{};
};

} // namespace tensorhold::detail::pool
