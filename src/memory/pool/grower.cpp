#include "memory/pool/grower.h"

#include "core/fail.h"
#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

//! A workload that empties the pool after every few calls is better off with the pages where it last wanted them.
constexpr std::uint64_t kAllocationsBetweenLayoutResets = 64;

//! Streams take each other's idle pages freely until the pool reserves this share of what they need in sum.
constexpr std::size_t kPercentBeforeRationing = 75;

//! We ran out of addresses, not of memory, so a retry with fewer pages would fail too.
class OutOfAddresses : public OutOfMemory
{
public:
    using OutOfMemory::OutOfMemory;
};

//! Addresses are cheap, and one long region lets every free range merge with its neighbours.
std::size_t nextRegionSize(Zone const& zone, std::size_t capacity) noexcept
{
    auto const plenty = zone.arena == ArenaId::kDEFAULT ? std::min(2 * capacity, 256 * kGiB) : 16 * kGiB;
    auto const first = zone.sizeClass == kSMALL ? plenty / 16 : plenty;
    return std::max(first, zone.addressBytes);
}

} // namespace

void Grower::addRegion(Zone& zone, std::size_t size)
{
    auto const least = size + 2 * kLargestPage;
    for (auto wanted = std::max(nextRegionSize(zone, mParts.supply.getSource().getCapacity()), size + least);;)
    {
        try
        {
            mParts.pages.addRegion(zone, wanted);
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

bool Grower::isNearCeiling(Miss const& miss) const noexcept
{
    return subtractOrZero(miss.ceiling, mParts.supply.getReservedBytes()) < miss.size + kLargestPage;
}

Budget Grower::budgetFor(Miss const& miss) const
{
    auto const reserved = mParts.supply.getReservedBytes();
    auto budget = mParts.growth.budgetFor(miss.zone, miss.size,
        {mParts.accounts.getPeakUsedBytes(miss.size), mParts.accounts.countLargeBlocks(), reserved,
            subtractOrZero(miss.ceiling, reserved), mParts.pages.getGranularity()});
    // At the limit a move is the only way, and aliases come to an end there, since the whole device may be asked.
    budget.mayMoveBusyPages = !mParts.pages.hasTooManyAliases() || isNearCeiling(miss);
    return budget;
}

Address Grower::takeIdle(Miss& miss)
{
    auto& stock = miss.lane.stock(miss.zone.sizeClass);
    stock.absorb(mParts.freeSpace.idleOf(miss.zone));
    return stock.take(miss.size);
}

Address Grower::grow(Miss& miss)
{
    mParts.freeSpace.gatherIdle(&miss.lane, nullptr);
    if (auto const address = takeIdle(miss))
    {
        return address;
    }
    mParts.supply.releaseReturned();
    // A refusal first lowers the ceiling to what the driver says is left, and then to what the pool has.
    for (bool askedDriver = false;;)
    {
        try
        {
            return mParts.canMap() ? growByMapping(miss) : growByAllocating(miss);
        }
        catch (OutOfAddresses const&)
        {
            throw;
        }
        catch (OutOfMemory const&)
        {
            auto const reserved = mParts.supply.getReservedBytes();
            if (miss.ceiling <= reserved)
            {
                throw;
            }
            auto const available = std::exchange(askedDriver, true) ? 0 : mParts.supply.getSource().getAvailable();
            miss.ceiling = std::min(miss.ceiling, reserved + available);
        }
    }
}

Address Grower::growWithinHeadroom(Miss& miss)
{
    auto budget = budgetFor(miss);
    if (!mParts.canMap() || miss.size > budget.headroom)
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

Address Grower::growByMapping(Miss& miss)
{
    if (mParts.pages.hasTooManyAliases() && isNearCeiling(miss)
        && !miss.lane.getTimeline().is(Timeline::Kind::kCAPTURE))
    {
        miss.deviceFences = DeviceFences{};
    }
    mParts.pages.pollAliases(miss.deviceFences);
    auto spares = mParts.freeSpace.listSpares(&miss.lane.getTimeline());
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

void Grower::avoidOversizedPages(Miss const& miss, std::vector<SparePage>& spares)
{
    auto const largest = std::max({budgetFor(miss).smallPage, miss.zone.pageBytes, miss.size});
    auto const isOversized = [largest](SparePage const& spare) { return spare.page->size > largest; };
    auto const hasRoom = [&] { return budgetFor(miss).allowance >= roundUp(miss.size, mParts.pages.getGranularity()); };
    while (!hasRoom())
    {
        auto const idle
            = std::ranges::find_if(spares, [&](SparePage const& spare) { return isOversized(spare) && !spare.isBusy; });
        if (idle == spares.end())
        {
            return;
        }
        mTrimmer.releasePage(*idle);
        spares.erase(idle);
    }
    std::erase_if(spares, isOversized);
}

// Every page that a framework's stream touches waits for the whole device. If it took others' pages, which often costs
// fewer driver calls than rearranging its own, the pool could come to hold much more than the sum of the streams'
// needs.
void Grower::rationOthersPages(Miss const& miss, std::vector<SparePage>& spares)
{
    auto& zone = miss.zone;
    auto const isInZone = [&](Address address) { return mParts.pages.regionOf(address)->zone == &zone; };
    std::size_t ownBytes = 0;
    for (auto const& spare : spares)
    {
        ownBytes += isInZone(spare.page->at) ? spare.page->size : 0;
    }
    zone.neededBytes = std::max(zone.neededBytes, zone.pageBytes - ownBytes + miss.size);
    auto const ration = subtractOrZero(zone.neededBytes, zone.pageBytes);
    std::size_t allNeededBytes = 0;
    for (auto const& [id, arena] : mParts.freeSpace.getArenas())
    {
        allNeededBytes += arena.zones[kLARGE].neededBytes;
    }
    if (ration >= miss.size || mParts.supply.getReservedBytes() < allNeededBytes / 100 * kPercentBeforeRationing)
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
    std::ranges::sort(spares, {}, &SparePage::getAddress);
}

Address Grower::carryOut(Miss& miss, std::vector<SparePage> const& spares, Budget const& budget)
{
    auto& zone = miss.zone;
    auto& stock = miss.lane.stock(zone.sizeClass);
    auto plan = makePlan(mParts.pages, zone, stock, spares, miss.size, budget);
    if (!plan)
    {
        // In a new region any pages will do, so we give up only if there are too few of them.
        auto const granularity = mParts.pages.getGranularity();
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
        plan = makePlan(mParts.pages, zone, stock, spares, miss.size, budget);
    }
    ProfilerRange const range{"map pages"};
    auto& chosen = plan.value();
    placePages(miss.lane, zone, chosen.placements, spares);
    if (std::ranges::any_of(chosen.placements, [](auto const& p) { return p.page && p.page->at != p.page->home; }))
    {
        mResetLayoutBelow = std::max(mResetLayoutBelow, mParts.accounts.getUsedBytes() / 2);
    }
    stock.cut({chosen.block, chosen.block + miss.size});
    return chosen.block;
}

void Grower::placePages(Lane& lane, Zone& zone, std::span<Placement> placements, std::vector<SparePage> const& spares)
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
            taken.push_back(*std::ranges::lower_bound(spares, placement.page->at, {}, &SparePage::getAddress));
        }
    }
    mParts.pages.place(zone, placements, lastUse);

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

Address Grower::growByAllocating(Miss& miss)
{
    auto const pageSize = mParts.pages.fixedPageSize(miss.size);
    if (mParts.supply.getReservedBytes() + pageSize > miss.ceiling)
    {
        miss.lane.poll(miss.deviceFences);
        mParts.freeSpace.gatherIdle(nullptr, nullptr);
        mTrimmer.releaseIdlePages(subtractOrZero(miss.ceiling, pageSize));
    }
    if (mParts.supply.getReservedBytes() + pageSize > miss.ceiling)
    {
        return 0;
    }
    miss.lane.stock(miss.zone.sizeClass).give(mParts.pages.addFixedPage(miss.zone, miss.size));
    return takeIdle(miss);
}

void Grower::resetLayout(Lane& lane)
{
    mResetLayoutBelow = mParts.accounts.getUsedBytes() / 2;
    if (mParts.accounts.countAllocations() - mLastLayoutReset < kAllocationsBetweenLayoutResets
        || lane.getTimeline().is(Timeline::Kind::kCAPTURE))
    {
        return;
    }
    mLastLayoutReset = mParts.accounts.countAllocations();

    auto& zone = mParts.freeSpace.arenaOf(lane.getArena()).zones[kLARGE];
    auto& stock = lane.stock(kLARGE);
    std::vector<SparePage> spares;
    std::vector<Placement> placements;
    bool someStay = false;
    for (auto& [serial, page] : mParts.pages.getPages())
    {
        Range const addresses{page.at, page.at + page.size};
        if (page.at == page.home || mParts.pages.regionOf(page.at)->zone->sizeClass == kSMALL)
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
    std::ranges::sort(spares, {}, &SparePage::getAddress);
    placePages(lane, zone, placements, spares);
    mResetLayoutBelow = someStay ? mResetLayoutBelow : 0;
}

} // namespace tensorhold::detail::pool
