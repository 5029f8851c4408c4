#include "memory/pool/pageMover.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

//! A workload that empties the pool after every few calls is better off with the pages where it last wanted them.
constexpr std::uint64_t kAllocationsBetweenLayoutResets = 64;

} // namespace

void PageMover::placePages(Lane& lane, std::unique_lock<SpinLock> guard, Zone& zone, std::span<Placement> placements,
    std::vector<SparePage> const& spares, Range block)
{
    // What the plan counts on is taken out first, so that no hit can have it.
    auto& stock = lane.stock(zone.sizeClass);
    std::vector<SparePage> taken;
    for (auto const& placement : placements)
    {
        if (placement.page != nullptr)
        {
            taken.push_back(spares[placement.page->spareIndex]);
        }
    }
    auto inPlace = block.empty() ? std::vector<Range>{} : stock.listOverlapping(block);
    std::ranges::for_each(taken, [](SparePage const& spare) { spare.owner->cut(spare.addresses); });
    for (auto& range : inPlace)
    {
        range = range.clippedTo(block);
        stock.cut(range);
    }
    auto const relock = [&]
    {
        guard.lock();
        std::ranges::for_each(inPlace, [&stock](Range range) { stock.give(range); });
    };

    guard.unlock();
    try
    {
        // The pages may come from the timeline's lane in another arena, of whose work this lane has not heard.
        bool const movesBusyPages = std::ranges::any_of(placements, &Placement::isBusy);
        mParts.pages.place(zone, placements, movesBusyPages ? lane.getTimeline().mark() : Milestone{});
    }
    catch (...)
    {
        relock();
        std::ranges::for_each(taken, [](SparePage const& spare) { spare.owner->give(spare.addresses); });
        throw;
    }
    relock();
    for (auto const& placement : placements)
    {
        stock.give(placement.to);
        if (placement.isBusy)
        {
            lane.markBusy(zone.sizeClass, placement.to);
        }
    }
    if (!block.empty())
    {
        stock.cut(block);
    }
}

void PageMover::noteDisplacement(std::size_t usedBytes)
{
    setResetLayoutBelow(std::max(mResetLayoutBelow, usedBytes / 2));
}

void PageMover::setResetLayoutBelow(std::size_t usedBytes)
{
    if (std::exchange(mResetLayoutBelow, usedBytes) != usedBytes)
    {
        mParts.accounts.setLowWater(usedBytes);
    }
}

void PageMover::resetLayoutIfDue(Lane& lane)
{
    auto const totals = mResetLayoutBelow != 0 ? mParts.accounts.getTotals() : Totals{};
    if (totals[kUSED_BYTES] >= mResetLayoutBelow)
    {
        return;
    }
    setResetLayoutBelow(totals[kUSED_BYTES] / 2);
    if (totals.countAllocations() - mLastLayoutReset < kAllocationsBetweenLayoutResets
        || lane.getTimeline().is(Timeline::Kind::kCAPTURE))
    {
        return;
    }
    mLastLayoutReset = totals.countAllocations();

    if (bringPagesHome(lane, kAllAddresses))
    {
        setResetLayoutBelow(0);
    }
}

bool PageMover::bringPagesHome(Lane& lane, Range homes)
{
    auto& zone = mParts.freeSpace.arenaOf(lane.getArena()).zones[kLARGE];
    if (zone.isAsleep)
    {
        return false;
    }
    auto guard = lane.lock();
    auto& stock = lane.stock(kLARGE);
    std::vector<SparePage> spares;
    std::vector<Placement> placements;
    bool someStay = false;
    for (auto* const displaced : mParts.pages.listDisplaced())
    {
        auto& page = *displaced;
        Range const addresses{page.at, page.at + page.size};
        if (!homes.contains(page.home) || mParts.pages.regionOf(page.at)->zone->sizeClass == kSMALL)
        {
            continue;
        }
        if (!stock.contains(addresses))
        {
            someStay = true;
            continue;
        }
        page.spareIndex = spares.size();
        spares.push_back({addresses, &page, &stock, lane.isBusy(kLARGE, addresses)});
        placements.push_back({{page.home, page.home + page.size}, &page, true, spares.back().isBusy});
    }
    placePages(lane, std::move(guard), zone, placements, spares, {});
    return !someStay;
}

} // namespace tensorhold::detail::pool
