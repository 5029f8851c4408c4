#include "memory/pool/trimmer.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

//! Beyond this many, abandoned arenas give their idle pages to the driver, so that their addresses can go too.
constexpr std::size_t kMostAbandonedArenas = 8;

//! A brief search stops looking for finished frees after about this many unfinished ones.
constexpr std::size_t kUnfinishedInBriefSearch = 8;

} // namespace

void Trimmer::poll(Lane const* caller, DeviceFences& deviceFences, Effort effort)
{
    auto const release = [this](Range range, Timeline const* home)
    {
        auto const& zone = mParts.pages.zoneOf(range.begin);
        if (home != nullptr)
        {
            auto& lane = mParts.freeSpace.getLanes().findOrAdd(*home, zone.arena);
            auto const guard = lane.lock();
            lane.give(range);
        }
        else
        {
            mParts.freeSpace.idleOf(zone).give(range);
        }
    };
    mParts.held.collect(deviceFences, release, effort.allow(kUnfinishedInBriefSearch));
    mParts.freeSpace.pollLanes(caller, deviceFences, effort);
}

void Trimmer::collectIdle()
{
    DeviceFences deviceFences;
    poll(nullptr, deviceFences);
    mParts.freeSpace.gatherIdle(nullptr, nullptr);
}

Fences Trimmer::listPendingFences(DeviceFences& deviceFences, Timeline const* except)
{
    auto fences = mParts.freeSpace.listFences(deviceFences, except);
    std::ranges::move(mParts.held.listFences(deviceFences), std::back_inserter(fences));
    return fences;
}

void Trimmer::releasePage(SparePage const& spare)
{
    mParts.pages.remove(*spare.page);
    spare.owner->cut(spare.addresses);
    mParts.supply.releaseReturned();
}

void Trimmer::releaseIdlePages(std::size_t keepBytes)
{
    mParts.supply.releaseReturned();
    auto const spares = mParts.freeSpace.listSpares(nullptr);
    for (auto spare = spares.rbegin(); spare != spares.rend() && mParts.supply.getReservedBytes() > keepBytes; ++spare)
    {
        releasePage(*spare);
    }
}

void Trimmer::releaseIdlePagesOf(ArenaId arena)
{
    std::vector<SparePage> spares;
    for (auto const& zone : mParts.freeSpace.arenaOf(arena).zones)
    {
        mParts.freeSpace.forEachIdlePage(zone,
            [&spares](SparePage const& spare)
            {
                spares.push_back(spare);
                return true;
            });
    }
    mParts.supply.releaseReturned();
    std::ranges::for_each(spares, [this](SparePage const& spare) { releasePage(spare); });
}

bool Trimmer::destroyArena(ArenaId arena, int round, Fences& fences)
{
    mParts.freeSpace.requireUsersArena(arena, "destroyArena");
    auto const& zones = mParts.freeSpace.arenaOf(arena).zones;
    collectIdle();
    releaseIdlePagesOf(arena);
    auto const pageBytes = zones[kSMALL].pageBytes + zones[kLARGE].pageBytes;
    DeviceFences deviceFences;
    if (pageBytes != 0 && round == 0)
    {
        fences = listPendingFences(deviceFences);
        return false;
    }
    if (pageBytes != 0)
    {
        fail("DevicePool::destroyArena: arena {} has {} bytes of pages with live or held blocks",
            static_cast<std::uint32_t>(arena), pageBytes);
    }
    // Pages that left the arena may still be in use through their aliases in it.
    mParts.pages.pollAliases(deviceFences);
    for (auto const& zone : zones)
    {
        for (auto const& use : mParts.pages.listAliasUses(zone))
        {
            if (auto fence = use->fence(deviceFences))
            {
                fences.push_back(std::move(fence));
            }
        }
    }
    if (!fences.empty())
    {
        return false;
    }
    mParts.freeSpace.eraseArena(arena);
    mParts.notify({PoolEvent::Kind::kPAGES});
    return true;
}

void Trimmer::abandon(ArenaId arena)
{
    mAbandoned.push_back(arena);
}

void Trimmer::eraseAbandonedArenas()
{
    if (mAbandoned.size() > kMostAbandonedArenas)
    {
        collectIdle();
    }
    if (!mAbandoned.empty())
    {
        DeviceFences none{DeviceFences::For::kNOTHING};
        mParts.pages.pollAliases(none);
    }
    for (auto const arena : std::vector{mAbandoned})
    {
        auto const& zone = mParts.freeSpace.arenaOf(arena).zones[kLARGE];
        if (zone.isAsleep)
        {
            continue;
        }
        if (mAbandoned.size() > kMostAbandonedArenas)
        {
            releaseIdlePagesOf(arena);
        }
        if (zone.pageBytes == 0 && mParts.pages.listAliasUses(zone).empty())
        {
            mParts.freeSpace.eraseArena(arena);
            std::erase(mAbandoned, arena);
        }
    }
}

void Trimmer::validate() const
{
    auto const& arenas = mParts.freeSpace.getArenas();
    for (auto const arena : mAbandoned)
    {
        require(arenas.contains(arena) && arenas.at(arena).tenant->isAbandoned(), "an abandoned arena has no user");
    }
}

} // namespace tensorhold::detail::pool
