#include "memory/pages/growthPolicy.h"

#include "core/invariant.h"
#include "core/sizeMath.h"
#include "tensorhold/core/byteSize.h"

#include <bit>

namespace tensorhold::detail::pool
{
namespace
{

//! The pool grows to a fortieth above its peak use before it moves a page.
constexpr std::size_t kHeadroomDivisor = 40;

// A move costs the same for a page of any size, so pages are as large as waste allows. Waste is about a page for each
// hole between live blocks, so a page is a fraction of its block, of the mean block and of the whole pool.
constexpr std::size_t kPagesPerBlock = 8;
constexpr std::size_t kPagesPerMeanBlock = 2;
constexpr std::size_t kFewestPages = 48;
constexpr std::size_t kMostPages = 256;
constexpr std::size_t kFewestSmallZonePages = 8;

// Contention is this many handovers within this many allocations.
constexpr std::uint64_t kContendedHandovers = 32;
constexpr std::uint64_t kWindow = 1024;
constexpr std::size_t kLeastHeadroomPerStream = 32 * kMiB;
constexpr std::size_t kMostHeadroomPerStream = 256 * kMiB;
constexpr std::size_t kMostSharingStreams = 8;

// While the host runs ahead of several streams, queued work and not holes decides the footprint. Once the pool is this
// far above its peak use, a page is a fraction of the pool itself, so that growing takes few driver calls. A
// framework's streams keep small pages, since each keeps its own peak and the waste would add up.
constexpr std::size_t kBacklogDivisor = 10;
constexpr std::size_t kPagesInBacklog = 32;

// A patient pool grows this far above its peak use, which leaves room for most of a second step. So the GPU has work
// while the host waits.
constexpr std::size_t kPatientPercent = 80;
constexpr std::size_t kLeastPatientRoom = 512 * kMiB;

// After a miss that found busy streams, they are polled for this long.
constexpr std::uint64_t kAllocationsPolled = std::uint64_t{64} * GrowthPolicy::kAllocationsBetweenPolls;

} // namespace

void GrowthPolicy::noteHandover(std::uint64_t allocation, std::size_t size, std::size_t streams) noexcept
{
    if (size > kLeastHeadroomPerStream)
    {
        // Streams that pass such blocks around take turns with their memory, and no modest headroom would end that.
        mIsContended = false;
        mHandovers = 0;
        return;
    }
    if (mIsContended)
    {
        // The headroom was not enough for each stream to keep its own memory.
        mHeadroomPerStream = std::min(mHeadroomPerStream + mHeadroomPerStream / 8, kMostHeadroomPerStream);
    }
    if (allocation - mWindowStart > kWindow)
    {
        mWindowStart = allocation;
        mHandovers = 0;
    }
    if (++mHandovers >= kContendedHandovers)
    {
        mIsContended = true;
        mHeadroomPerStream = std::max(mHeadroomPerStream, kLeastHeadroomPerStream);
        mSharingStreams = std::max(mSharingStreams, std::min(streams, kMostSharingStreams));
    }
}

void GrowthPolicy::noteMove(MoveHistory::Move move, std::size_t reservedBytes)
{
    if (auto const earned = mMoves.add(move))
    {
        mEarnedTarget = std::max(mEarnedTarget, reservedBytes) + earned;
    }
}

void GrowthPolicy::noteBacklog(std::uint64_t allocation, bool othersAreBusy) noexcept
{
    mHasBacklog = othersAreBusy;
    if (othersAreBusy)
    {
        mIsPolling = true;
        mLastPoll = allocation + kAllocationsPolled;
    }
}

void GrowthPolicy::notePoll(std::uint64_t allocation) noexcept
{
    mIsPolling = allocation < mLastPoll;
}

std::size_t GrowthPolicy::getPatientCeiling(std::size_t peakUsedBytes) noexcept
{
    return peakUsedBytes + std::max(peakUsedBytes / 100 * kPatientPercent, kLeastPatientRoom);
}

std::size_t GrowthPolicy::getTargetBytes(std::size_t peakUsedBytes) const noexcept
{
    return peakUsedBytes + std::max(peakUsedBytes / kHeadroomDivisor, mSharingStreams * mHeadroomPerStream);
}

Budget GrowthPolicy::budgetFor(Zone const& zone, std::size_t size, Situation const& now) const noexcept
{
    auto const peak = now.peakUsedBytes;
    auto const pageOf
        = [&](std::size_t bytes) { return std::max(now.granularity, std::bit_floor(std::min(bytes, kLargestPage))); };

    Budget budget;
    budget.allowance = now.allowance;
    budget.keepsAliases = mMoves.keepsAliases();
    budget.headroom = std::min(now.allowance, subtractOrZero(getTargetBytes(peak), now.reservedBytes));
    budget.smallPage = pageOf(peak / std::max(kMostPages, now.largeBlocks));
    if (zone.isMinor())
    {
        budget.smallPage = std::min(budget.smallPage, pageOf(zone.pageBytes / kFewestSmallZonePages));
    }
    auto const byPool = peak / std::max(kFewestPages, kPagesPerMeanBlock * now.largeBlocks);
    budget.largePage = std::max(budget.smallPage, pageOf(std::min(size / kPagesPerBlock, byPool)));
    if (mHasBacklog && zone.neededBytes == 0 && !zone.isMinor() && now.reservedBytes > peak + peak / kBacklogDivisor)
    {
        budget.smallPage = budget.largePage = std::max(budget.largePage, pageOf(now.reservedBytes / kPagesInBacklog));
        budget.headroom = 0;
    }
    return budget;
}

void GrowthPolicy::validate() const
{
    mMoves.validate();
    require(
        mHeadroomPerStream == 0 ? !mIsContended && mSharingStreams == 0 : mHeadroomPerStream >= kLeastHeadroomPerStream,
        "streams have headroom once they have contended");
    require(mHeadroomPerStream <= kMostHeadroomPerStream && mSharingStreams <= kMostSharingStreams,
        "the streams' headroom is bounded");
}

} // namespace tensorhold::detail::pool
