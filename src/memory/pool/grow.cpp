// Backing a request with pages: moved, brought back, or new.

#include "core/fail.h"
#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "memory/pool/poolCore.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

//! A workload that empties the pool after every few calls is better off with the pages where it last wanted them.
constexpr std::uint64_t kAllocationsBetweenHomecomings = 64;

//! Streams take each other's idle pages freely until the pool reserves this share of what they need in sum.
constexpr std::size_t kPercentBeforeRationing = 75;

//! No want of pages, so no lower ceiling can help.
class OutOfAddresses : public OutOfMemory
{
public:
    using OutOfMemory::OutOfMemory;
};

Address startOf(SparePage const& spare) noexcept
{
    return spare.addresses.begin;
}

//! Addresses are cheap, and one long region lets every free range merge with its neighbours.
std::size_t nextRegionSize(Zone const& zone, std::size_t capacity) noexcept
{
    auto const plenty = zone.arena == ArenaId::kDEFAULT ? std::min(2 * capacity, 256 * kGiB) : 16 * kGiB;
    auto const first = zone.sizeClass == kSMALL ? plenty / 16 : plenty;
    return std::max(first, zone.addressBytes);
}

} // namespace

void PoolCore::addRegion(Zone& zone, std::size_t size)
{
    auto const least = size + 2 * kLargestPage;
    for (auto wanted = std::max(nextRegionSize(zone, mPages.getSource().getCapacity()), size + least);;)
    {
        try
        {
            mPages.addRegion(zone, wanted);
            return;
        }
        catch (OutOfMemory const& error)
        {
            if (wanted == least)
            {
                fail<OutOfAddresses>(
                    "DevicePool::allocate: out of addresses for {} bytes; is `ulimit -v` set? {}", size, error.what());
            }
            // Quartered, to leave some for the rest of the process.
            wanted = std::max(wanted / 4, least);
        }
    }
}

bool PoolCore::isNearCeiling(Miss const& miss) const noexcept
{
    return subtractOrZero(miss.ceiling, mPages.getReservedBytes()) < miss.size + kLargestPage;
}

Budget PoolCore::budgetFor(Miss const& miss) const
{
    auto const reserved = mPages.getReservedBytes();
    auto budget = mGrowth.budgetFor(miss.zone, miss.size,
        {mStats.usedBytes, mLargeBlocks, reserved, subtractOrZero(miss.ceiling, reserved),
            mPages.getSource().getGranularity()});
    // At the limit a move is the only way, and aliases come to an end there, since the whole device may be asked.
    budget.mayMoveBusyPages = !mPages.hasTooManyAliases() || isNearCeiling(miss);
    return budget;
}

std::vector<SparePage> PoolCore::listSpares(Timeline const* user, TagId sleeper)
{
    std::vector<SparePage> spares;
    auto const add = [&](RangeAllocator& owner, SizeClass sizeClass, Lane* lane)
    {
        for (auto const range : owner.list(mPages.getSource().getGranularity() - kBlockAlignment))
        {
            for (auto next = mPages.getMappings().lower_bound(range.begin);
                 next != mPages.getMappings().end() && range.contains(next->second.addresses); ++next)
            {
                auto const addresses = next->second.addresses;
                spares.push_back(
                    {addresses, next->second.page, &owner, lane != nullptr && lane->isBusy(sizeClass, addresses)});
            }
        }
    };
    for (auto& [arena, zones] : mArenas)
    {
        if (zones[kLARGE].isDormant && zones[kLARGE].owner != sleeper)
        {
            continue;
        }
        auto* const lane = user != nullptr ? mLanes.find(*user, arena) : nullptr;
        for (auto& zone : zones)
        {
            if (lane == nullptr)
            {
                add(zone.idle, zone.sizeClass, nullptr);
                continue;
            }
            auto& stock = lane->stock(zone.sizeClass);
            stock.absorb(zone.idle);
            add(stock, zone.sizeClass, lane);
        }
    }
    std::ranges::sort(spares, {}, startOf);
    return spares;
}

Address PoolCore::grow(Miss& miss)
{
    gatherIdle(&miss.lane, nullptr);
    if (auto const address = takeIdle(miss))
    {
        return address;
    }
    mPages.releaseUnmapped();
    // A refusal first lowers the ceiling to what the driver says is left, and then to what the pool has.
    for (bool askedDriver = false;;)
    {
        try
        {
            return mPages.getSource().canMap() ? growByMapping(miss) : growByAllocating(miss);
        }
        catch (OutOfAddresses const&)
        {
            throw;
        }
        catch (OutOfMemory const&)
        {
            auto const reserved = mPages.getReservedBytes();
            if (miss.ceiling <= reserved)
            {
                throw;
            }
            auto const available = std::exchange(askedDriver, true) ? 0 : mPages.getSource().getAvailable();
            miss.ceiling = std::min(miss.ceiling, reserved + available);
        }
    }
}

Address PoolCore::growWithinHeadroom(Miss& miss)
{
    auto budget = budgetFor(miss);
    if (!mPages.getSource().canMap() || miss.size > budget.headroom)
    {
        return 0;
    }
    budget.allowance = budget.headroom;
    try
    {
        return carryOut(miss, {}, budget);
    }
    catch (OutOfMemory const&)
    {
        return 0;
    }
}

Address PoolCore::growByMapping(Miss& miss)
{
    if (mPages.hasTooManyAliases() && isNearCeiling(miss))
    {
        miss.deviceFences = deviceFencesFor(miss.lane, true);
    }
    mPages.pollAliases(miss.deviceFences);
    auto spares = listSpares(&miss.lane.getTimeline());
    if (miss.zone.isMinor())
    {
        avoidOversizedPages(miss, spares);
    }
    if (miss.zone.sizeClass == kLARGE && miss.lane.getTimeline().spansDevice())
    {
        rationOthersPages(miss, spares);
    }
    return carryOut(miss, spares, budgetFor(miss));
}

void PoolCore::avoidOversizedPages(Miss const& miss, std::vector<SparePage>& spares)
{
    auto const largest = std::max({budgetFor(miss).smallPage, miss.zone.pageBytes, miss.size});
    auto const isOversized = [largest](SparePage const& spare) { return spare.page->size > largest; };
    auto const hasRoom
        = [&] { return budgetFor(miss).allowance >= roundUp(miss.size, mPages.getSource().getGranularity()); };
    while (!hasRoom())
    {
        auto const idle
            = std::ranges::find_if(spares, [&](SparePage const& spare) { return isOversized(spare) && !spare.isBusy; });
        if (idle == spares.end())
        {
            return;
        }
        releasePage(*idle);
        spares.erase(idle);
    }
    std::erase_if(spares, isOversized);
}

// Every page that such a stream touches waits for the whole device. If it took others' pages, which often costs fewer
// driver calls than rearranging its own, the pool could come to hold much more than the sum of the streams' needs.
void PoolCore::rationOthersPages(Miss const& miss, std::vector<SparePage>& spares)
{
    auto& zone = miss.zone;
    auto const isInZone = [&](Address address) { return mPages.regionOf(address)->zone == &zone; };
    std::size_t ownBytes = 0;
    for (auto const& spare : spares)
    {
        ownBytes += isInZone(spare.page->at) ? spare.page->size : 0;
    }
    zone.neededBytes = std::max(zone.neededBytes, zone.pageBytes - ownBytes + miss.size);
    auto const ration = subtractOrZero(zone.neededBytes, zone.pageBytes);
    std::size_t allNeededBytes = 0;
    for (auto const& [arena, zones] : mArenas)
    {
        allNeededBytes += zones[kLARGE].neededBytes;
    }
    if (ration >= miss.size || mPages.getReservedBytes() < allNeededBytes / 100 * kPercentBeforeRationing)
    {
        return;
    }

    // The zone's own pages first, then those with an alias in it, and among equals the highest, as the planner does.
    std::ranges::reverse(spares);
    std::ranges::stable_sort(spares, {},
        [&](SparePage const& spare) {
            return std::pair{!isInZone(spare.page->at), std::ranges::none_of(spare.page->mappings, isInZone)};
        });
    auto kept = spares.begin();
    for (std::size_t supply = 0; kept != spares.end() && supply < ownBytes + ration; ++kept)
    {
        supply += kept->page->size;
    }
    spares.erase(kept, spares.end());
    std::ranges::sort(spares, {}, startOf);
}

Address PoolCore::carryOut(Miss& miss, std::vector<SparePage> const& spares, Budget const& budget)
{
    auto& zone = miss.zone;
    auto& stock = miss.lane.stock(zone.sizeClass);
    auto plan = makePlan(mPages, zone, stock, spares, miss.size, budget);
    if (!plan)
    {
        // In open addresses any pages will do, so only a want of pages is final.
        auto const granularity = mPages.getSource().getGranularity();
        auto supply = std::min(budget.allowance, kLargestBlock) / granularity * granularity;
        for (auto const& spare : spares)
        {
            supply += budget.mayMove(spare) ? spare.page->size : 0;
        }
        if (supply < miss.size)
        {
            return 0;
        }
        addRegion(zone, miss.size);
        plan = makePlan(mPages, zone, stock, spares, miss.size, budget);
    }
    ProfilerRange const range{"map pages"};
    auto& chosen = plan.value();
    placePages(miss.lane, zone, chosen.placements, spares);
    if (std::ranges::any_of(chosen.placements, [](auto const& p) { return p.page && p.page->at != p.page->home; }))
    {
        mLowTide = std::max(mLowTide, mStats.usedBytes / 2);
    }
    stock.cut({chosen.block, chosen.block + miss.size});
    return chosen.block;
}

void PoolCore::placePages(Lane& lane, Zone& zone, std::span<Placement> placements, std::vector<SparePage> const& spares)
{
    Milestone lastUse;
    if (std::ranges::any_of(placements, &Placement::isBusy))
    {
        // The pages may come from the timeline's lane in another arena, of whose work this lane has not heard.
        lane.noteWork();
        lastUse = lane.mark();
    }
    std::vector<SparePage> taken;
    for (auto const& placement : placements)
    {
        if (placement.page != nullptr)
        {
            taken.push_back(*std::ranges::lower_bound(spares, placement.page->at, {}, startOf));
        }
    }
    mPages.place(zone, placements, lastUse);

    for (auto const& spare : taken)
    {
        spare.owner->cut(spare.addresses);
    }
    auto& stock = lane.stock(zone.sizeClass);
    for (auto const& placement : placements)
    {
        stock.give(placement.to);
        if (placement.isBusy)
        {
            lane.markBusy(zone.sizeClass, placement.to);
        }
    }
}

Address PoolCore::growByAllocating(Miss& miss)
{
    auto const pageSize = mPages.fixedPageSize(miss.size);
    if (mPages.getReservedBytes() + pageSize > miss.ceiling)
    {
        miss.lane.poll(miss.deviceFences);
        gatherIdle(nullptr, nullptr);
        releaseIdlePages(subtractOrZero(miss.ceiling, pageSize));
    }
    if (mPages.getReservedBytes() + pageSize > miss.ceiling)
    {
        return 0;
    }
    miss.lane.stock(miss.zone.sizeClass).give(mPages.addFixedPage(miss.zone, miss.size));
    return takeIdle(miss);
}

[[gnu::noinline]] void PoolCore::sendPagesHome(Lane& lane)
{
    mLowTide = mStats.usedBytes / 2;
    if (mStats.allocations - mLastHomecoming < kAllocationsBetweenHomecomings
        || lane.getTimeline().is(Timeline::Kind::kCAPTURE))
    {
        return;
    }
    mLastHomecoming = mStats.allocations;

    auto& zone = mArenas.at(lane.getArena())[kLARGE];
    auto& stock = lane.stock(kLARGE);
    std::vector<SparePage> spares;
    std::vector<Placement> placements;
    bool someStay = false;
    for (auto& [serial, page] : mPages.getPages())
    {
        Range const addresses{page.at, page.at + page.size};
        if (page.at == page.home || mPages.regionOf(page.at)->zone->sizeClass == kSMALL)
        {
            continue;
        }
        if (!stock.contains(addresses))
        {
            someStay = true;
            continue;
        }
        spares.push_back({addresses, &page, &stock, lane.isBusy(kLARGE, addresses)});
        placements.push_back({{page.home, page.home + page.size}, &page, true, spares.back().isBusy});
    }
    std::ranges::sort(spares, {}, startOf);
    placePages(lane, zone, placements, spares);
    mLowTide = someStay ? mLowTide : 0;
}

} // namespace tensorhold::detail::pool
