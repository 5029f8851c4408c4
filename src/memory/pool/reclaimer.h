#pragma once

#include "memory/pool/grower.h"
#include "memory/pool/refusal.h"

#include <chrono>

namespace tensorhold::detail::pool
{

//! Ample for an idle device to pass a new fence.
inline constexpr std::chrono::microseconds kFenceLatency{500};

//! What the host has to wait for, without the pool's lock, before a request tries again.
struct HostWait
{
    Fences all;
    Fences any; //!< Until one passes, or the deadline.
    std::optional<std::chrono::steady_clock::time_point> deadline;
    std::optional<int> device;                    //!< All its work, in the way that harms no capture.
    std::optional<std::uint64_t> deviceAwaitedAt; //!< A fence number from just before that wait.
    int rounds{};                                 //!< How often the request has waited at the limit.

    [[nodiscard]] bool isNeeded() const noexcept
    {
        return !all.empty() || !any.empty() || device;
    }

    //! Waits, after which it is no longer needed.
    void run();
};

//! The steps by which a miss, a commit and a wake get memory: what is idle, what other streams have finished with,
//! pages that are moved or new, and at the limit what is still in use. The caller has the pool's lock.
//! Invariant: it never unlocks and never blocks. A call succeeds, fills in a HostWait, or throws.
class Reclaimer
{
public:
    Reclaimer(PoolParts& parts, Trimmer& trimmer, Grower& grower)
        : mParts{parts}
        , mTrimmer{trimmer}
        , mGrower{grower}
    {
    }

    //! A block for a request that the lane's quick path could not serve. 0 if the host has to wait and try again.
    [[nodiscard]] Address refill(Lane& lane, Request const& request, HostWait& wait);

    //! For a commit or a wake. Runs `place`, which takes idle pages and makes new ones for up to the request's bytes,
    //! and which throws OutOfMemory if it cannot. False if the host has to wait and try again.
    [[nodiscard]] bool supplyPages(Request const& request, std::function<void()> const& place, HostWait& wait);

    //! Polls `caller` and the lanes whose turn it is, between misses; see GrowthPolicy::isPolling.
    void pollBetweenMisses(Lane& caller);

    void setPatience(std::chrono::milliseconds patience) noexcept
    {
        mPatience = patience;
    }

    //! Fills in the counts of misses and waits.
    void report(PoolStats& stats) const noexcept;

private:
    [[nodiscard]] DeviceFences fencesForMiss(Lane const& caller) const;
    [[nodiscard]] Address takeFinished(Miss& miss);
    //! Makes the miss a thorough one that may fence the whole device, if several foreign streams seem to have ended
    //! with memory that no event covers. Such a fence would ruin a capture that the library has not heard of, so the
    //! pool grows by what the first few keep.
    void fenceAbandonedStreams(Miss& miss);
    //! Finished memory, or else growth.
    [[nodiscard]] Address search(Miss& miss, HostWait& wait);
    //! Memory that is still in use. 0 if there is none, or if the host has to wait for it.
    [[nodiscard]] Address takeAtCeiling(Miss& miss, HostWait& wait);
    //! A capture forbids the fence that a silent lane needs. This has the host wait for the device instead, once.
    void waitWithoutFence(HostWait& wait);
    //! With patience, grows only to GrowthPolicy::getPatientCeiling while there is other streams' work to wait for,
    //! which it then lists in `wait`.
    [[nodiscard]] Address growPatiently(Miss& miss, HostWait& wait);
    [[nodiscard]] bool canWaitOnStream(Lane const& lane) const noexcept;
    //! At the limit: takes memory that is still in use, and makes the miss's stream wait for that work.
    [[nodiscard]] Address takeBehindOthers(Miss& miss);
    //! At the limit: lists in `wait` the work that freed memory still waits for. If there is none, it collects that
    //! memory and returns false.
    [[nodiscard]] bool waitOnHost(Lane const* caller, DeviceFences& deviceFences, HostWait& wait);
    //! False if not even all freed memory would be enough. Nothing is waited for, or given up, for such a request.
    [[nodiscard]] bool couldFit(std::size_t size, std::size_t ceiling) const;

    PoolParts& mParts;
    Trimmer& mTrimmer;
    Grower& mGrower;
    std::chrono::milliseconds mPatience{};
    Fences mOverdue; //!< They outlasted the patience, so there is no more waiting until one has passed.
    std::uint64_t mMisses{};
    std::uint64_t mStreamWaits{};
    std::uint64_t mHostWaits{};
};

} // namespace tensorhold::detail::pool
