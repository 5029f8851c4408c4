#include "memory/pages/moveHistory.h"

#include "core/invariant.h"

#include <algorithm>
#include <utility>

namespace tensorhold::detail::pool
{
namespace
{

//! A peak is new if it is a fiftieth above the last. Half of the stalls before it are then forgiven.
constexpr std::size_t kNewPeakDivisor = 50;

//! One stall in this many allocations is forgiven.
constexpr double kAllocationsPerFreeStall = 4096;

// Traces of real models make up to seven stalls between two peaks of their first pass.
constexpr int kStallsBeforeKeepingAliases = 4;
constexpr double kStallsBeforeGrowing = 16;
constexpr int kSightingsBeforeGrowing = 4;

//! Growth pauses while stalls are so rare that fewer than this many are unforgiven.
constexpr double kStallsThatAreRare = 4;

// An allocator that moves nothing would grow by all that a stall moves. Earning a share of that leaves the rare, large
// requests to moves, so the pool stays below such an allocator. But a stall that returns in the same situation is not
// rare, and earns more the sooner it returns.
constexpr double kShareEarned = 0.2;
constexpr double kMostSharesEarned = 4;
constexpr double kPeriodThatEarnsAll = 1024;

//! In allocations. A situation that returns sooner is that of the next layer, in a step that may never come again.
constexpr std::uint64_t kShortestStep = 32;

constexpr std::size_t kMostSituations = 4096;

} // namespace

std::uint64_t MoveHistory::noteSituation(Move move)
{
    if (mSituations.size() == kMostSituations)
    {
        mSituations.clear();
    }
    auto& sightings = mSituations[move.situation];
    auto const period = move.allocation - std::exchange(sightings.lastAllocation, move.allocation);
    if (sightings.count > 0 && period < kShortestStep)
    {
        return 0;
    }
    mIsRecurring |= ++sightings.count >= kSightingsBeforeGrowing;
    return sightings.count > 1 ? period : 0;
}

std::size_t MoveHistory::add(Move move)
{
    auto const allocations = static_cast<double>(move.allocation - std::exchange(mLastAllocation, move.allocation));
    mStalls = std::max(0.0, mStalls - allocations / kAllocationsPerFreeStall);
    if (move.peakUsedBytes > mPeakUsedBytes + mPeakUsedBytes / kNewPeakDivisor)
    {
        mPeakUsedBytes = move.peakUsedBytes;
        mStalls /= 2;
        mStallsAtThisPeak /= 2;
        return 0;
    }
    if (move.mappedBytes == 0)
    {
        return 0;
    }
    mStalls = std::min(mStalls + 1, 2 * kStallsBeforeGrowing);
    mKeepsAliases = mKeepsAliases || ++mStallsAtThisPeak > kStallsBeforeKeepingAliases;
    mIsRecurring |= mStalls > kStallsBeforeGrowing;
    auto const period = noteSituation(move);
    if (!mIsRecurring || (period == 0 && mStalls <= kStallsThatAreRare))
    {
        return 0;
    }
    auto const share = period == 0 ? 0 : kPeriodThatEarnsAll / static_cast<double>(period);
    return static_cast<std::size_t>(
        std::clamp(share, kShareEarned, kMostSharesEarned) * static_cast<double>(move.mappedBytes));
}

void MoveHistory::validate() const
{
    require(mStalls >= 0 && mStalls <= 2 * kStallsBeforeGrowing && mSituations.size() <= kMostSituations,
        "the history of moves is bounded");
}

} // namespace tensorhold::detail::pool
