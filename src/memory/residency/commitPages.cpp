#include "memory/residency/commitPages.h"

#include "core/fail.h"
#include "memory/residency/committedRuns.h"
#include "memory/residency/pageChooser.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

//! `ranges` are in address order.
bool overlapsAny(std::span<Range const> ranges, Range range)
{
    auto const next = std::ranges::upper_bound(ranges, range.begin, {}, &Range::end);
    return next != ranges.end() && next->overlaps(range);
}

//! Offers idle pages until `chooser` has enough. Those in `missing` are left out, since they can stay where they are.
void offerIdlePages(PoolParts& parts, PageChooser& chooser, std::span<Range const> missing)
{
    auto const neededBytes = sumSizes(missing);
    auto const offer = [&](SparePage const& spare)
    { return overlapsAny(missing, spare.addresses) || chooser.offer(spare, neededBytes); };
    for (auto const& [id, arena] : parts.freeSpace.getArenas())
    {
        for (auto const& zone : arena.zones)
        {
            if (!zone.isAsleep && !arena.idle[zone.sizeClass].empty() && !parts.freeSpace.forEachIdlePage(zone, offer))
            {
                return;
            }
        }
    }
}

} // namespace

Fences listAliasFences(PageMap const& pages, std::span<Range const> missing)
{
    Fences fences;
    DeviceFences deviceFences{DeviceFences::For::kNOTHING};
    for (auto const range : missing)
    {
        for (auto const& [address, mapping] : pages.mappingsIn(range))
        {
            if (mapping.isAlias() && mapping.mayBeInUse() && !mapping.lastUse->poll(deviceFences))
            {
                if (auto fence = mapping.lastUse->fence(deviceFences))
                {
                    fences.push_back(std::move(fence));
                }
            }
        }
    }
    return fences;
}

Commit commitPages(Pool::Locked const& locked, Arena& arena, Address origin, std::optional<std::size_t> pageBytes,
    std::span<Range const> missing)
{
    auto& parts = locked.parts;
    PageChooser chooser{origin, pageBytes, parts.pages.getGranularity()};
    offerIdlePages(parts, chooser, missing);
    Commit commit;
    for (auto const gap : missing)
    {
        auto backed = gap.begin;
        for (auto const& [address, mapping] : parts.pages.mappingsIn(gap))
        {
            if (!mapping.isAlias())
            {
                chooser.fill({backed, address});
                backed = commit.takenBack.emplace_back(mapping.addresses).end;
            }
            else if (mapping.mayBeInUse())
            {
                fail<OutOfMemory>("queued work still uses {:#x}", address);
            }
        }
        chooser.fill({backed, std::max(backed, gap.end)});
        commit.added.push_back({gap.begin, std::max(backed, gap.end)});
    }

    // A page cannot be split, so idle ones that are too large are exchanged with the driver rather than left unused.
    auto const targetBytes
        = parts.growth.getTargetBytes(parts.accounts.getTotals().getPeakUsedBytes(sumSizes(missing)));
    for (auto const& spare : chooser.getOversized())
    {
        if (chooser.getNewBytes() != 0 && parts.supply.getReservedBytes() + chooser.getNewBytes() > targetBytes)
        {
            locked.trimmer.releasePage(spare);
        }
    }
    parts.supply.requireRoom(chooser.getNewBytes());
    parts.pages.place(arena.zones[kLARGE], chooser.getPlacements(), {});

    for (auto const& spare : chooser.getTaken())
    {
        spare.owner->cut(spare.addresses);
    }
    std::vector<Range> stillHeld;
    for (auto const page : commit.takenBack)
    {
        if (auto& idle = arena.idle[kLARGE]; idle.contains(page))
        {
            idle.cut(page);
        }
        else if (auto lastWork = parts.freeSpace.takeFromLane(arena.zones[kLARGE], page))
        {
            commit.earlierUses.add({std::move(*lastWork)});
        }
        else
        {
            stillHeld.push_back(page);
        }
    }
    for (auto const run : joinAdjacent(std::move(stillHeld)))
    {
        commit.earlierUses.add(parts.held.takeBack(run));
    }
    return commit;
}

} // namespace tensorhold::detail::pool
