#include "memory/pool/freeSpace.h"

#include "core/invariant.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

// A brief search of one zone ends after about this many of very many ranges, or this many pages if those are plenty.
constexpr std::size_t kRangesInBriefSearch = 24;
constexpr std::size_t kPagesInBriefSearch = 512;

} // namespace

FreeSpace::FreeSpace(PageMap& pages)
    : mPages{pages}
{
    static_cast<void>(createArena());
}

ArenaId FreeSpace::addArena(std::uint32_t flags, TagId owner)
{
    ArenaId const id{mArenasMade++ | flags};
    for (auto& zone : mArenas.emplace(id, Arena{{Zone{id, kSMALL}, Zone{id, kLARGE}}}).first->second.zones)
    {
        zone.owner = owner;
    }
    return id;
}

ArenaId FreeSpace::createArena()
{
    return addArena(0, 0);
}

ArenaId FreeSpace::createHiddenArena(TagId owner)
{
    return addArena(kHiddenArenaBit, owner);
}

void FreeSpace::requireUsersArena(ArenaId arena, char const* operation) const
{
    if (isHidden(arena) || !mArenas.contains(arena))
    {
        fail("DevicePool::{}: this pool has no arena {}", operation, static_cast<std::uint32_t>(arena));
    }
}

void FreeSpace::eraseArena(ArenaId arena)
{
    for (auto& zone : arenaOf(arena).zones)
    {
        mPages.removeRegions(zone);
    }
    mLanes.eraseLanesIn(arena);
    mArenas.erase(arena);
}

ArenaId FreeSpace::findOrAddTagArena(TagId tag)
{
    if (findTagArena(tag) == ArenaId::kDEFAULT)
    {
        mTagArenas[tag] = createHiddenArena(tag);
    }
    return mTagArenas[tag];
}

void FreeSpace::pollLanes(Lane const* caller, DeviceFences& deviceFences, Effort effort)
{
    mLanes.turnOver(effort.getMostTimelines(), caller);
    if (effort.isThorough())
    {
        mLanes.dropFinished();
    }
    // All are sealed before any is polled, so that one fence on the whole device serves them all.
    std::vector<Lane*> sealed;
    std::vector<Lane*> declined;
    for (auto* const lane : mLanes.listStocked(effort.getMostTimelines()))
    {
        if (auto const guard = lane->lock(); lane != caller && !lane->empty())
        {
            (lane->seal() ? sealed : declined).push_back(lane);
            if (caller != nullptr && caller->getTimeline().getKey() != lane->getTimeline().getKey())
            {
                lane->noteDemand();
            }
        }
    }
    for (auto* const lane : declined)
    {
        lane->poll(deviceFences);
        auto const guard = lane->lock();
        lane->seal();
        sealed.push_back(lane);
    }
    std::ranges::for_each(sealed, [&deviceFences](Lane* lane) { lane->poll(deviceFences); });
}

bool FreeSpace::gatherIdle(Lane const* caller, Zone const* zone, Effort effort)
{
    bool found = false;
    for (auto* const lane : mLanes.listStocked(effort.getMostTimelines()))
    {
        if (lane == caller || (zone != nullptr && zone->arena != lane->getArena()))
        {
            continue;
        }
        auto& arena = arenaOf(lane->getArena());
        auto const guard = lane->lock();
        for (auto const& home : arena.zones)
        {
            if (zone == nullptr || zone == &home)
            {
                found |= lane->surrender(home.sizeClass, arena.idle[home.sizeClass]);
            }
        }
    }
    return found;
}

Fences FreeSpace::listFences(DeviceFences& deviceFences, Timeline const* except)
{
    std::vector<Lane*> sealed;
    for (auto* const lane : mLanes.listStocked())
    {
        auto const guard = lane->lock();
        if (!lane->empty() && (except == nullptr || lane->getTimeline().getLaneKey() != except->getLaneKey()))
        {
            lane->seal();
            sealed.push_back(lane);
        }
    }
    Fences fences;
    std::ranges::for_each(sealed, [&](Lane* lane) { lane->listFences(deviceFences, fences); });
    return fences;
}

std::optional<Milestone> FreeSpace::takeFromLane(Zone const& zone, Range range)
{
    for (auto* const lane : mLanes.listStocked())
    {
        if (auto const guard = lane->lock();
            lane->getArena() == zone.arena && lane->stock(zone.sizeClass).contains(range))
        {
            lane->stock(zone.sizeClass).cut(range);
            return lane->getLastWork();
        }
    }
    return std::nullopt;
}

bool FreeSpace::forEachPageIn(
    RangeAllocator& owner, Range range, std::function<bool(SparePage const&)> const& visit) const
{
    return std::ranges::all_of(mPages.mappingsIn(range),
        [&](auto const& entry) {
            return !range.contains(entry.second.addresses)
                || visit({entry.second.addresses, entry.second.page, &owner});
        });
}

bool FreeSpace::forEachIdlePage(Zone const& zone, std::function<bool(SparePage const&)> const& visit)
{
    auto& idle = idleOf(zone);
    return idle.forEach(
        mPages.getGranularity() - kBlockAlignment, [&](Range range) { return forEachPageIn(idle, range, visit); });
}

void FreeSpace::addSpares(Zone& zone, Lane* lane, Effort effort, std::vector<SparePage>& spares)
{
    auto& ranges = lane != nullptr ? lane->stock(zone.sizeClass) : idleOf(zone);
    if (lane != nullptr)
    {
        ranges.absorb(idleOf(zone));
    }
    auto rangesLeft = ranges.isCrowded() ? effort.allow(kRangesInBriefSearch) : LaneTable::kAll;
    std::size_t pages = 0;
    std::size_t bytes = 0;
    std::function<bool(SparePage const&)> const addPage = [&](SparePage spare)
    {
        spare.isBusy = lane != nullptr && lane->isBusy(zone.sizeClass, spare.addresses);
        spares.push_back(spare);
        bytes += spare.addresses.size();
        return effort.isThorough() || ++pages < kPagesInBriefSearch || bytes < 2 * effort.wantedBytes;
    };
    auto const addPagesIn = [&](Range range)
    {
        zone.nextSpare = range.begin;
        return forEachPageIn(ranges, range, addPage) && --rangesLeft > 0;
    };
    ranges.forEach(mPages.getGranularity() - kBlockAlignment, addPagesIn, zone.nextSpare);
}

std::vector<SparePage> FreeSpace::listSpares(Timeline const* user, Effort effort)
{
    std::vector<SparePage> spares;
    auto* const group = user != nullptr ? mLanes.findGroup(*user) : nullptr;
    for (auto& [id, arena] : mArenas)
    {
        auto* const lane = group != nullptr ? group->find(id) : nullptr;
        for (auto& zone : arena.zones)
        {
            if (!zone.isAsleep && (lane != nullptr || !arena.idle[zone.sizeClass].empty()))
            {
                addSpares(zone, lane, effort, spares);
            }
        }
    }
    std::ranges::sort(spares, std::less{});
    return spares;
}

std::vector<Range> FreeSpace::validate()
{
    std::vector<Range> all;
    auto const add = [&](Zone const& zone, std::vector<Range> const& ranges)
    {
        for (auto const range : ranges)
        {
            auto const* const region = mPages.regionOf(range.begin);
            require(region != nullptr && region->zone == &zone && region->addresses.contains(range),
                "a free range is in one region of its zone", range.begin);
            all.push_back(range);
        }
    };
    for (auto const& [id, arena] : mArenas)
    {
        for (auto const& zone : arena.zones)
        {
            arena.idle[zone.sizeClass].validate();
            add(zone, arena.idle[zone.sizeClass].list());
        }
    }
    mLanes.validate();
    for (auto const* const lane : mLanes.listAll())
    {
        auto const guard = lane->lock();
        for (auto const& zone : arenaOf(lane->getArena()).zones)
        {
            add(zone, lane->validate(zone.sizeClass));
        }
    }
    requireDisjoint(all, "no address is free twice");
    return all;
}

} // namespace tensorhold::detail::pool
