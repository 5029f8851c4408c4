#include "memory/pool/inventory.h"

#include <algorithm>

namespace tensorhold::detail::pool
{

Block findBlock(PoolParts& parts, Address address)
{
    auto const* const region = parts.pages.regionOf(address);
    return region != nullptr && !region->zone->isReserved ? region->blocks.containing(address) : Block{};
}

ArenaTenant const* findTenant(PoolParts& parts, Address address)
{
    auto const* const region = parts.pages.regionOf(address);
    if (region == nullptr || !region->zone->isReserved)
    {
        return nullptr;
    }
    auto const& tenant = parts.freeSpace.arenaOf(region->zone->arena).tenant;
    return tenant->isAbandoned() ? nullptr : tenant.get();
}

std::vector<LiveRange> listLive(PoolParts& parts, Zone const& zone)
{
    if (zone.isReserved)
    {
        return parts.freeSpace.arenaOf(zone.arena).tenant->listCommitted();
    }
    std::vector<LiveRange> live;
    for (auto const* const page : zone.pageBytes != 0 ? parts.pages.listPages(&zone) : std::vector<Page*>{})
    {
        auto const& region = *parts.pages.regionOf(page->at);
        for (auto const block : region.blocks.list({page->at, std::min(page->at + page->size, region.addresses.end)}))
        {
            live.push_back({block.range(), block.bytes, block.tag, zone.sizeClass, true, zone.isAsleep});
        }
    }
    return live;
}

std::vector<LiveRange> listLive(PoolParts& parts)
{
    std::vector<LiveRange> live;
    for (auto const& [id, arena] : parts.freeSpace.getArenas())
    {
        for (auto const& zone : arena.zones)
        {
            std::ranges::copy(listLive(parts, zone), std::back_inserter(live));
        }
    }
    return live;
}

std::vector<LiveRange> listAwake(PoolParts& parts)
{
    auto live = listLive(parts);
    std::erase_if(live, [](LiveRange const& each) { return each.isAsleep; });
    return live;
}

Census takeCensus(PoolParts& parts)
{
    Census census;
    for (auto const& [serial, page] : parts.pages.getPages())
    {
        if (page.handle)
        {
            auto const sizeClass = parts.pages.zoneOf(page.at).sizeClass;
            ++census.pages[sizeClass];
            census.reservedBytes[sizeClass] += page.size;
        }
    }
    for (auto const range : parts.held.listFreed())
    {
        ++census.heldBlocks[classOf(range.size())];
        census.heldBytes[classOf(range.size())] += range.size();
    }
    return census;
}

std::vector<Extent> listExtents(PoolParts& parts)
{
    LaneTable::Pause const pause{parts.freeSpace.getLanes()};
    std::vector<Extent> taken;
    for (auto const range : parts.held.listFreed())
    {
        if (!parts.pages.zoneOf(range.begin).isAsleep)
        {
            taken.push_back({range, classOf(range.size()), 0, true});
        }
    }
    for (auto const& live : listAwake(parts))
    {
        taken.push_back({live.addresses, live.sizeClass, live.isBlock ? live.bytes : live.addresses.size(), false,
            live.isBlock ? findBlock(parts, live.addresses.begin).note : FrameworkNote{}});
    }
    std::ranges::sort(taken, {}, [](Extent const& extent) { return extent.addresses.begin; });

    std::vector<Extent> runs;
    for (auto const& [address, mapping] : parts.pages.mappingsIn(kAllAddresses))
    {
        if (auto const& zone = parts.pages.zoneOf(address); !mapping.isAlias() && !zone.isAsleep)
        {
            if (runs.empty() || runs.back().addresses.end != address)
            {
                runs.push_back({{address, address}, zone.sizeClass});
            }
            runs.back().addresses.end = mapping.addresses.end;
        }
    }

    std::vector<Extent> extents;
    auto next = taken.begin();
    for (auto rest : runs)
    {
        for (; next != taken.end() && rest.addresses.contains(next->addresses); ++next)
        {
            if (rest.addresses.begin < next->addresses.begin)
            {
                extents.push_back({{rest.addresses.begin, next->addresses.begin}, rest.sizeClass});
            }
            extents.push_back(*next);
            rest.addresses.begin = next->addresses.end;
        }
        if (!rest.addresses.empty())
        {
            extents.push_back(rest);
        }
    }
    return extents;
}

std::vector<MappedPage> listPages(PoolParts& parts, Range range)
{
    auto const* const tenant = findTenant(parts, range.begin);
    for (auto next = tenant != nullptr && tenant->isCommitted(range) ? range.end : range.begin; next < range.end;)
    {
        auto const block = findBlock(parts, next);
        // A tensor of another allocator's may span several of the blocks that it has subdivided.
        if (block.bytes == 0 || (block.range().end < range.end && !parts.subdividedBlocks.contains(block.begin)))
        {
            fail("the {} bytes at {:#x} do not lie in one live block of the pool, or in committed pages", range.size(),
                range.begin);
        }
        next = block.range().end;
    }
    std::vector<MappedPage> pages;
    for (auto const& [address, mapping] : parts.pages.mappingsIn(range))
    {
        auto const handle = mapping.page->handle.value();
        pages.push_back({{address, address + mapping.page->size}, handle, parts.pages.regionOf(address)->addresses,
            parts.supply.lend(handle)});
    }
    return pages;
}

void addTagUsage(PoolParts& parts, std::span<TagStats> all)
{
    std::vector<std::size_t> ownPageBytes(all.size() + 1);
    for (auto const& [serial, page] : parts.pages.getPages())
    {
        if (auto const owner = parts.pages.zoneOf(page.at).owner; page.handle && owner < ownPageBytes.size())
        {
            ownPageBytes[owner] += page.size;
        }
    }
    parts.accounts.getTags().report(all, ownPageBytes);
}

void validateParts(PoolParts& parts)
{
    LaneTable::Pause const pause{parts.freeSpace.getLanes()};
    // A hit that has just ended may not be reconciled yet.
    for (auto* const meter : parts.freeSpace.getLanes().listMeters())
    {
        parts.accounts.reconcile(*meter);
    }
    parts.pages.validate();
    parts.growth.validate();
    parts.held.validate();
    for (auto const& [id, arena] : parts.freeSpace.getArenas())
    {
        if (arena.tenant)
        {
            arena.tenant->validate();
        }
    }

    auto accounted = parts.freeSpace.validate();
    std::ranges::copy(parts.held.listFreed(), std::back_inserter(accounted));
    Accounts recount{parts.device};
    for (auto const& live : listLive(parts))
    {
        auto const begin = live.addresses.begin;
        Tally const amount{live.bytes, live.addresses.size()};
        accounted.push_back(live.addresses);
        recount.getTags().open(live.tag);
        if (live.isBlock)
        {
            auto const block = parts.pages.regionOf(begin)->blocks.at(begin);
            require(block.hasUses || parts.held.findUses(begin) == nullptr, "a block with uses says so", begin);
            recount.addBlock(block);
        }
        else
        {
            recount.resize(live.tag, {}, amount, false);
        }
        if (live.isAsleep)
        {
            recount.putToSleep(live.tag, amount);
        }
    }
    parts.accounts.validate(recount);

    std::vector<Range> backed;
    for (auto const& [address, mapping] : parts.pages.mappingsIn(kAllAddresses))
    {
        if (!mapping.isAlias())
        {
            backed.push_back(mapping.addresses);
            if (auto const& region = *parts.pages.regionOf(address); !region.zone->isReserved)
            {
                region.blocks.validate({&mapping.addresses, 1});
            }
        }
    }
    require(requireDisjoint(accounted, "no address is live, held or free twice") == joinAdjacent(backed),
        "the live, held and free addresses are exactly those with a page");
}

} // namespace tensorhold::detail::pool
