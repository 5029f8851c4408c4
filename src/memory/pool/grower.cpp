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

//! Streams take each other's idle pages freely until the pool reserves this share of what they need in sum.
constexpr std::size_t kPercentBeforeRationing = 75;

//! Unless a zone has outgrown it.
constexpr std::size_t kLargestRegion = 256 * kGiB;

//! A framework has an arena for each stream. Those of its first streams get as many addresses as the default one.
constexpr std::uint32_t kArenasWithLongRegions = 16;

//! We ran out of addresses, not of memory, so a retry with fewer pages would fail too.
class OutOfAddresses : public OutOfMemory
{
public:
    using OutOfMemory::OutOfMemory;
};

//! Addresses are cheap, and one long region lets every free range merge with its neighbours.
std::size_t nextRegionSize(Zone const& zone, std::size_t capacity) noexcept
{
    bool const isEarly = zone.sizeClass == kLARGE && static_cast<std::uint32_t>(zone.arena) < kArenasWithLongRegions;
    auto const plenty = zone.arena == ArenaId::kDEFAULT || isEarly ? std::min(2 * capacity, kLargestRegion) : 16 * kGiB;
    auto const first = zone.sizeClass == kSMALL ? plenty / 16 : plenty;
    return std::max(first, zone.addressBytes);
}

} // namespace

Range Grower::addLongestRegion(Zone& zone, std::size_t least, std::size_t wanted)
{
    for (;;)
    {
        try
        {
            return mParts.pages.addRegion(zone, wanted);
        }
        catch (OutOfMemory const&)
        {
            if (wanted <= least)
            {
                throw;
            }
            // Quartered, to leave some for the rest of the process.
            wanted = std::max(wanted / 4, least);
        }
    }
}

void Grower::addRegion(Zone& zone, std::size_t size)
{
    auto const least = size + 2 * kLargestPage;
    try
    {
        addLongestRegion(
            zone, least, std::max(nextRegionSize(zone, mParts.supply.getSource().getCapacity()), size + least));
    }
    catch (OutOfMemory const& error)
    {
        fail<OutOfAddresses>(
            "DevicePool::allocate: out of addresses for {} bytes; is `ulimit -v` set? {}", size, error.what());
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
        {miss.totals.getPeakUsedBytes(miss.size), miss.totals[kLARGE_BLOCKS], reserved,
            subtractOrZero(miss.ceiling, reserved), mParts.pages.getGranularity()});
    // At the limit a move is the only way, and aliases come to an end there, since the whole device may be asked.
    budget.mayMoveBusyPages = !mParts.pages.hasTooManyAliases() || isNearCeiling(miss);
    budget.isBrief = !miss.effort.isThorough();
    budget.keepsAliases &= !isNearCeiling(miss);
    budget.outside = isNearCeiling(miss) ? Range{} : miss.zone.mainRegion;
    return budget;
}

Address Grower::takeIdle(Miss& miss)
{
    auto const guard = miss.lane.lock();
    auto& stock = miss.lane.stock(miss.zone.sizeClass);
    stock.absorb(mParts.freeSpace.idleOf(miss.zone));
    return stock.take(miss.size);
}

Address Grower::grow(Miss& miss)
{
    mParts.freeSpace.gatherIdle(&miss.lane, nullptr, miss.effort);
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
            if (!mParts.canMap())
            {
                return growByAllocating(miss);
            }
            pollAliases(miss);
            auto const address = growMainRegion(miss);
            return address != 0 ? address : growByMapping(miss, budgetFor(miss), true);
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
        return growByMapping(miss, budget, false);
    }
    catch (OutOfMemory const&)
    {
        return 0;
    }
}

// Growth alone would not end the moves. They leave gaps between the pages, which keep free ranges from merging, and a
// framework's aliases may fill those for good. So the pages come together again in a new region, each moving there
// once. A block that this cannot serve borrows them as before, outside the region, and they return at the next miss.
Address Grower::growMainRegion(Miss& miss)
{
    auto& zone = miss.zone;
    auto const reserved = mParts.supply.getReservedBytes();
    if (zone.sizeClass != kLARGE || !mParts.growth.hasRecurringMoves()
        || reserved >= GrowthPolicy::getRoomyCeiling(std::min(miss.ceiling, mParts.supply.getHighestCeiling())))
    {
        return 0;
    }
    try
    {
        if (zone.mainRegion.empty())
        {
            // It has to hold the pages that will gather there, and the growth that their moves will earn.
            zone.mainRegion = addLongestRegion(
                zone, 2 * (reserved + miss.size), std::min(mParts.supply.getSource().getCapacity(), kLargestRegion));
        }
    }
    catch (OutOfMemory const&)
    {
        return 0;
    }
    {
        auto const guard = miss.lane.lock();
        miss.lane.prefer(zone.mainRegion.begin);
    }
    mMover.bringPagesHome(miss.lane, zone.mainRegion);

    auto budget = budgetFor(miss);
    budget.outside = {};
    budget.within = budget.anchored = zone.mainRegion;
    budget.allowance = std::exchange(budget.headroom, 0);
    if (mParts.growth.getEarnedTarget(miss.ceiling) > reserved + budget.allowance)
    {
        auto const target = mParts.growth.getEarnedTarget(std::min(miss.ceiling, mParts.supply.findCeiling()));
        budget.allowance = std::max(budget.allowance, subtractOrZero(target, reserved));
    }
    return growByMapping(miss, budget, true);
}

void Grower::noteMoves(Miss const& miss, Plan const& plan)
{
    auto const usedBytes = miss.totals[kUSED_BYTES];
    auto const situation = hashToBits(miss.size + miss.lane.getTimeline().getKey().id, 64) + usedBytes;
    MoveHistory::Move move{miss.totals.countAllocations(), miss.totals.getPeakUsedBytes(miss.size), situation};
    bool hasMoved = false;
    bool hasLeftHome = false;
    for (auto const& placement : plan.placements)
    {
        if (placement.page != nullptr)
        {
            move.mappedBytes += placement.isMapped ? 0 : placement.to.size();
            hasMoved = true;
            hasLeftHome |= placement.page->at != placement.page->home;
        }
    }
    if (hasLeftHome)
    {
        mMover.noteDisplacement(usedBytes);
    }
    if (hasMoved && !miss.zone.mainRegion.contains(plan.block))
    {
        mParts.growth.noteMove(move, mParts.supply.getReservedBytes());
    }
}

void Grower::pollAliases(Miss& miss)
{
    if (mParts.pages.hasTooManyAliases() && isNearCeiling(miss)
        && !miss.lane.getTimeline().is(Timeline::Kind::kCAPTURE))
    {
        miss.deviceFences = DeviceFences{};
    }
    mParts.pages.pollAliases(miss.deviceFences, miss.effort.isThorough());
}

Address Grower::growByMapping(Miss& miss, Budget budget, bool mayMove)
{
    auto& zone = miss.zone;
    // The driver's work is done without the lane's lock. Hits may change the lane meanwhile, so we then start again.
    for (;;)
    {
        auto guard = miss.lane.lock();
        auto spares
            = mayMove ? mParts.freeSpace.listSpares(&miss.lane.getTimeline(), miss.effort) : std::vector<SparePage>{};
        auto& stock = miss.lane.stock(zone.sizeClass);
        if (auto const address = miss.lane.take(miss.size))
        {
            return address;
        }
        if (auto const oversized = avoidOversizedPages(miss, budget, spares); !oversized.empty())
        {
            guard.unlock();
            std::ranges::for_each(oversized, [this](SparePage const& spare) { mTrimmer.releasePage(spare); });
            budget = budgetFor(miss);
            continue;
        }
        if (mayMove && zone.sizeClass == kLARGE && miss.lane.getTimeline().spansDevice())
        {
            rationOthersPages(miss, spares);
        }
        if (auto plan = makePlan(mParts.pages, zone, stock, spares, miss.size, budget))
        {
            ProfilerRange const range{"map pages"};
            mMover.placePages(
                miss.lane, std::move(guard), zone, plan->placements, spares, {plan->block, plan->block + miss.size});
            logFailure([&] { noteMoves(miss, *plan); });
            return plan->block;
        }
        guard.unlock();

        // In a new region any pages will do, so we give up if there are too few of them, or if a wider search is to
        // come.
        auto const granularity = mParts.pages.getGranularity();
        auto supply = std::min(budget.allowance, kLargestBlock) / granularity * granularity;
        for (auto const& spare : spares)
        {
            supply += budget.mayMove(spare) ? spare.page->size : 0;
        }
        if (supply < miss.size || !budget.anchored.empty() || (budget.isBrief && zone.vacant.isCrowded()))
        {
            return 0;
        }
        addRegion(zone, miss.size);
    }
}

std::vector<SparePage> Grower::avoidOversizedPages(
    Miss const& miss, Budget const& budget, std::vector<SparePage>& spares)
{
    if (!miss.zone.isMinor())
    {
        return {};
    }
    auto const largest = std::max({budget.smallPage, miss.zone.pageBytes, miss.size});
    auto const isOversized = [largest](SparePage const& spare) { return spare.page->size > largest; };
    auto const neededBytes = roundUp(miss.size, mParts.pages.getGranularity());
    if (budget.allowance >= neededBytes)
    {
        std::erase_if(spares, isOversized);
        return {};
    }
    std::vector<SparePage> released;
    auto room = budget.allowance;
    for (auto spare : spares)
    {
        if (room < neededBytes && isOversized(spare) && !spare.isBusy)
        {
            // It goes to the idle set, which no hit can reach.
            spare.owner->cut(spare.addresses);
            spare.owner = &mParts.freeSpace.idleOf(mParts.pages.zoneOf(spare.addresses.begin));
            spare.owner->give(spare.addresses);
            released.push_back(spare);
            room += spare.page->size;
        }
    }
    return released;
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
    std::ranges::sort(spares, std::less{});
}

Address Grower::growByAllocating(Miss& miss)
{
    auto const pageSize = mParts.pages.fixedPageSize(miss.size);
    if (mParts.supply.getReservedBytes() + pageSize > miss.ceiling)
    {
        {
            auto const guard = miss.lane.lock();
            miss.lane.seal();
        }
        miss.lane.poll(miss.deviceFences);
        mParts.freeSpace.gatherIdle(nullptr, nullptr);
        mTrimmer.releaseIdlePages(subtractOrZero(miss.ceiling, pageSize));
    }
    if (mParts.supply.getReservedBytes() + pageSize > miss.ceiling)
    {
        return 0;
    }
    mParts.freeSpace.idleOf(miss.zone).give(mParts.pages.addFixedPage(miss.zone, miss.size));
    return takeIdle(miss);
}

} // namespace tensorhold::detail::pool
