#include "memory/pool/freeSpace.h"

#include "core/invariant.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

//! False if nothing can be freed on the timeline again, as far as the pool can know.
bool mayGetMoreFrees(Timeline const& timeline)
{
    return timeline.is(Timeline::Kind::kHOST)
        || (timeline.is(Timeline::Kind::kKNOWN) && !timeline.getState()->isClosed())
        || (timeline.getGraph() && !timeline.getGraph()->isGone());
}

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
    mLanes.eraseIf([arena](Lane const& lane) { return lane.getArena() == arena; });
    mArenas.erase(arena);
}

ArenaId FreeSpace::findOrAddTagArena(TagId tag)
{
    if (findTagArena(tag) == ArenaId::kDEFAULT)
    {
        mTagArenas.resize(std::max<std::size_t>(mTagArenas.size(), tag + 1));
        mTagArenas[tag] = createHiddenArena(tag);
    }
    return mTagArenas[tag];
}

void FreeSpace::pollLanes(Lane const* caller, DeviceFences& deviceFences)
{
    for (auto& [key, lane] : mLanes.all())
    {
        if (&lane != caller && (!lane.empty() || !mayGetMoreFrees(lane.getTimeline())))
        {
            lane.poll(deviceFences);
        }
    }
    // An empty lane stays until its work is done, since the pool's destructor has to wait for that.
    mLanes.eraseIf([&](Lane const& lane)
        { return &lane != caller && lane.empty() && !lane.hasWork() && !mayGetMoreFrees(lane.getTimeline()); });
}

bool FreeSpace::gatherIdle(Lane const* caller, Zone const* zone)
{
    bool found = false;
    for (auto& [key, lane] : mLanes.all())
    {
        if (&lane == caller || lane.empty())
        {
            continue;
        }
        auto& arena = arenaOf(lane.getArena());
        for (auto const& home : arena.zones)
        {
            if (zone == nullptr || zone == &home)
            {
                found |= lane.surrender(home.sizeClass, arena.idle[home.sizeClass]);
            }
        }
    }
    return found;
}

Fences FreeSpace::listFences(DeviceFences& deviceFences, Timeline const* except)
{
    Fences fences;
    for (auto& [key, lane] : mLanes.all())
    {
        if (!lane.empty() && (except == nullptr || key.first != except->getLaneKey()))
        {
            lane.listFences(deviceFences, fences);
        }
    }
    return fences;
}

Lane* FreeSpace::findLaneWith(Zone const& zone, Range range)
{
    for (auto& [key, lane] : mLanes.all())
    {
        if (lane.getArena() == zone.arena && lane.stock(zone.sizeClass).contains(range))
        {
            return &lane;
        }
    }
    return nullptr;
}

bool FreeSpace::forEachPageIn(RangeAllocator& ranges, std::function<bool(SparePage const&)> const& visit) const
{
    auto const visitWholePages = [&](Range range)
    {
        return std::ranges::all_of(mPages.mappingsIn(range),
            [&](auto const& entry) {
                return !range.contains(entry.second.addresses)
                    || visit({entry.second.addresses, entry.second.page, &ranges});
            });
    };
    return ranges.forEach(mPages.getGranularity() - kBlockAlignment, visitWholePages);
}

bool FreeSpace::forEachIdlePage(Zone const& zone, std::function<bool(SparePage const&)> const& visit)
{
    return forEachPageIn(idleOf(zone), visit);
}

std::vector<SparePage> FreeSpace::listSpares(Timeline const* user)
{
    std::vector<SparePage> spares;
    for (auto& [id, arena] : mArenas)
    {
        if (arena.zones[kLARGE].isAsleep)
        {
            continue;
        }
        auto* const lane = user != nullptr ? mLanes.find(*user, id) : nullptr;
        for (auto const sizeClass : kSizeClasses)
        {
            auto* ranges = &arena.idle[sizeClass];
            if (lane != nullptr)
            {
                ranges = &lane->stock(sizeClass);
                ranges->absorb(arena.idle[sizeClass]);
            }
            forEachPageIn(*ranges,
                [&](SparePage spare)
                {
                    spare.isBusy = lane != nullptr && lane->isBusy(sizeClass, spare.addresses);
                    spares.push_back(spare);
                    return true;
                });
        }
    }
    std::ranges::sort(spares, {}, &SparePage::getAddress);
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
    for (auto const& [key, lane] : mLanes.all())
    {
        for (auto const& zone : arenaOf(lane.getArena()).zones)
        {
            add(zone, lane.validate(zone.sizeClass));
        }
    }
    requireDisjoint(all, "no address is free twice");
    return all;
}

} // namespace tensorhold::detail::pool
