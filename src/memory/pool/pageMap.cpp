#include "memory/pool/pageMap.h"

#include "core/sizeMath.h"
#include "memory/pool/invariant.h"
#include "memory/useGeneration.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

// Each alias costs page-table space, and time in every later plan. Unused ones are unmapped beyond the first of these
// counts. Beyond the second, no more are made.
constexpr std::size_t kKeptMappingsPerPage = 4;
constexpr std::size_t kMostMappingsPerPage = 32;
constexpr std::size_t kFreeMappings = 64;

Address beginOf(std::unique_ptr<Region> const& region) noexcept
{
    return region->addresses.begin;
}

} // namespace

PageMap::PageMap(std::unique_ptr<PageSource> source)
    : mSource{std::move(source)}
{
}

Region* PageMap::searchRegion(Address address) noexcept
{
    auto const above = std::ranges::upper_bound(mRegions, address, {}, beginOf);
    if (above == mRegions.begin() || !(*(above - 1))->addresses.contains(address))
    {
        return nullptr;
    }
    auto* const region = (above - 1)->get();
    mRecentRegions[region->zone->sizeClass] = region;
    return region;
}

Region& PageMap::insertRegion(Zone& zone, Range addresses)
{
    ++gUseGeneration; // These addresses may have been announced as another owner's.
    // NOLINTNEXTLINE(modernize-make-unique): an aggregate
    std::unique_ptr<Region> region{new Region{addresses, &zone, {addresses, zone.sizeClass}}};
    auto const position = std::ranges::upper_bound(mRegions, addresses.begin, {}, beginOf);
    zone.addressBytes += addresses.size();
    return **mRegions.insert(position, std::move(region));
}

void PageMap::eraseRegion(Region const& region) noexcept
{
    region.zone->addressBytes -= region.addresses.size();
    mRecentRegions = {};
    mRegions.erase(std::ranges::lower_bound(mRegions, region.addresses.begin, {}, beginOf));
}

void PageMap::addRegion(Zone& zone, std::size_t size)
{
    // One more granule is reserved and never used, which keeps regions apart.
    auto const granularity = mSource->getGranularity();
    size = roundUp(size, granularity);
    auto const begin = mSource->reserve(size + granularity);
    try
    {
        zone.vacant.give(insertRegion(zone, {begin, begin + size}).addresses);
    }
    catch (...)
    {
        logFailure([&] { mSource->unreserve(begin, size + granularity); });
        throw;
    }
}

void PageMap::removeRegions(Zone& zone)
{
    for (auto const& [address, mapping] : mMappings)
    {
        if (regionOf(address)->zone == &zone && (!mapping.isAlias() || mapping.mayBeInUse()))
        {
            fail("DevicePool::destroyArena: a stream or a graph still uses {:#x} in arena {}", address,
                static_cast<std::uint32_t>(zone.arena));
        }
    }
    for (auto const addresses : zone.vacant.list())
    {
        unmapAliasesIn(addresses);
        mSource->unreserve(addresses.begin, addresses.size() + mSource->getGranularity());
        zone.vacant.cut(addresses);
        eraseRegion(*regionOf(addresses.begin));
    }
}

PageMap::Mappings::const_iterator PageMap::firstMappingFrom(Address address) const
{
    auto const above = mMappings.upper_bound(address);
    return above != mMappings.begin() && std::prev(above)->second.addresses.end > address ? std::prev(above) : above;
}

void PageMap::unmapAt(Address address)
{
    auto const found = mMappings.find(address);
    auto& page = *found->second.page;
    if (mSource->canMap() && !found->second.isSuspended)
    {
        mSource->unmap(address, page.size);
    }
    std::erase(page.mappings, address);
    page.home = page.home == address ? page.at : page.home;
    mMappings.erase(found);
}

void PageMap::unmapAliasesIn(Range range)
{
    for (auto next = firstMappingFrom(range.begin); next != mMappings.end() && next->first < range.end;)
    {
        unmapAt((next++)->first);
    }
}

void PageMap::mapAll(std::span<Placement const> placements, std::span<PageHandle const> handles)
{
    // All of these come first, as PageSource::grantAccess demands.
    for (auto const& placement : placements)
    {
        placement.isMapped ? void() : unmapAliasesIn(placement.to);
    }
    std::vector<Range> mapped;
    mapped.reserve(placements.size());
    try
    {
        for (std::size_t index = 0; index < placements.size(); ++index)
        {
            if (auto const to = placements[index].to; !placements[index].isMapped)
            {
                mSource->map(to.begin, to.size(), handles[index]);
                mapped.push_back(to);
            }
        }
        for (auto const run : joinAdjacent(mapped))
        {
            mSource->grantAccess(run.begin, run.size());
        }
    }
    catch (...)
    {
        for (auto const range : mapped)
        {
            logFailure([&] { mSource->unmap(range.begin, range.size()); });
        }
        throw;
    }
}

void PageMap::countCreated(std::size_t size) noexcept
{
    ++mPagesCreated;
    mReservedBytes += size;
    mPeakReservedBytes = std::max(mPeakReservedBytes, mReservedBytes);
}

Page& PageMap::adopt(PageHandle handle, std::size_t size)
{
    countCreated(size);
    return mPages.emplace(mPagesCreated, Page{mPagesCreated, handle, size}).first->second;
}

void PageMap::place(Zone& zone, std::span<Placement> placements, Milestone const& lastUse)
{
    std::vector<PageHandle> handles;
    handles.reserve(placements.size());
    try
    {
        for (auto const& placement : placements)
        {
            handles.push_back(
                placement.page != nullptr ? placement.page->handle.value() : mSource->create(placement.to.size()));
        }
        mapAll(placements, handles);
    }
    catch (...)
    {
        for (std::size_t index = 0; index < handles.size(); ++index)
        {
            if (placements[index].page == nullptr)
            {
                logFailure([&] { mSource->release(handles[index], placements[index].to.size()); });
            }
        }
        throw;
    }

    auto const sharedUse = lastUse.wasReached() ? nullptr : std::make_shared<Milestone>(lastUse);
    if (sharedUse)
    {
        std::erase_if(mAliasUses, [](auto const& use) { return use.expired(); });
        mAliasUses.push_back(sharedUse);
    }
    ++mRuns;
    for (std::size_t index = 0; index < placements.size(); ++index)
    {
        auto const& placement = placements[index];
        auto const to = placement.to;
        auto& page = placement.page != nullptr ? *placement.page : adopt(handles[index], to.size());
        Zone* from = nullptr;
        if (page.at != 0)
        {
            from = regionOf(page.at)->zone;
            from->vacant.give({page.at, page.at + page.size});
            from->pageBytes -= page.size;
            mSource->vacate(page.at, page.size);
            mMappings.at(page.at).lastUse = placement.isBusy ? sharedUse : nullptr;
            mPagesMoved += placement.isMapped ? 0 : 1;
        }
        if (!placement.isMapped)
        {
            mMappings.emplace(to.begin, Mapping{to, &page, mRuns});
            page.mappings.push_back(to.begin);
        }
        page.at = to.begin;
        page.home = from == &zone ? std::min(page.home, page.at) : page.at;
        zone.vacant.cut(to);
        zone.pageBytes += page.size;
    }
}

std::size_t PageMap::fixedPageSize(std::size_t size) const noexcept
{
    // The last few bytes are never used, which keeps regions apart.
    return roundUp(size + kBlockAlignment, mSource->getGranularity());
}

Range PageMap::addFixedPage(Zone& zone, std::size_t size)
{
    auto const pageSize = fixedPageSize(size);
    auto const handle = mSource->create(pageSize);
    Range const addresses{handle, handle + pageSize - kBlockAlignment};
    try
    {
        insertRegion(zone, addresses);
    }
    catch (...)
    {
        logFailure([&] { mSource->release(handle, pageSize); });
        throw;
    }
    auto& page = adopt(handle, pageSize);
    page.at = page.home = handle;
    page.mappings.push_back(handle);
    mMappings.emplace(handle, Mapping{addresses, &page});
    zone.pageBytes += pageSize;
    return addresses;
}

void PageMap::unmap(Page& page)
{
    // An idle page's aliases are idle too: a page stays busy, wherever it moves, until the work on it is done.
    for (auto const address : std::vector{page.mappings})
    {
        if (address != page.at)
        {
            unmapAt(address);
        }
    }
    unmapAt(page.at);
    auto const& region = *regionOf(page.at);
    region.zone->pageBytes -= page.size;
    if (mSource->canMap())
    {
        region.zone->vacant.give({page.at, page.at + page.size});
    }
    else
    {
        eraseRegion(region);
    }
    if (page.handle)
    {
        mUnmapped.push_back({*page.handle, page.size});
    }
    mPages.erase(std::uint64_t{page.serial});
}

void PageMap::releaseUnmapped()
{
    for (; !mUnmapped.empty(); mUnmapped.pop_back())
    {
        mSource->release(mUnmapped.back().handle, mUnmapped.back().size);
        mReservedBytes -= mUnmapped.back().size;
        ++mPagesReleased;
    }
}

void PageMap::releaseAll() noexcept
{
    logFailure([this] { dropExtraMapping(); });
    for (auto const& entry : mPages)
    {
        auto const& page = entry.second;
        for (auto const address : page.mappings)
        {
            logFailure(
                [&] {
                    mSource->canMap() && !mMappings.at(address).isSuspended ? mSource->unmap(address, page.size)
                                                                            : void();
                });
        }
        logFailure([&] { page.handle ? mSource->release(*page.handle, page.size) : void(); });
    }
    logFailure([&] { releaseUnmapped(); });
    for (auto const& region : mRegions)
    {
        auto const size = region->addresses.size() + mSource->getGranularity();
        logFailure([&] { mSource->canMap() ? mSource->unreserve(region->addresses.begin, size) : void(); });
    }
}

bool PageMap::hasTooManyAliases() const noexcept
{
    return mMappings.size() > kMostMappingsPerPage * mPages.size() + kFreeMappings;
}

void PageMap::pollAliases(DeviceFences& deviceFences)
{
    for (auto const& weak : mAliasUses)
    {
        if (auto const use = weak.lock())
        {
            static_cast<void>(use->poll(deviceFences));
        }
    }
    std::erase_if(mAliasUses,
        [](auto const& weak)
        {
            auto const use = weak.lock();
            return !use || use->wasReached();
        });

    auto const surplus = subtractOrZero(mMappings.size(), kKeptMappingsPerPage * mPages.size() + kFreeMappings);
    if (surplus == 0)
    {
        return;
    }
    std::vector<std::pair<std::uint64_t, Address>> unused;
    for (auto const& [address, mapping] : mMappings)
    {
        if (mapping.isAlias() && !mapping.mayBeInUse() && address != mapping.page->home)
        {
            unused.emplace_back(mapping.run, address);
        }
    }
    std::ranges::sort(unused);
    unused.resize(std::min(unused.size(), surplus));
    for (auto const& alias : unused)
    {
        unmapAt(alias.second);
    }
}

Fences PageMap::listAliasFences(ArenaId arena, DeviceFences& deviceFences)
{
    Fences fences;
    for (auto const& [address, mapping] : mMappings)
    {
        if (mapping.mayBeInUse() && regionOf(address)->zone->arena == arena)
        {
            if (auto fence = mapping.lastUse->fence(deviceFences))
            {
                fences.push_back(std::move(fence));
            }
        }
    }
    return fences;
}

bool PageMap::hasBusyAlias(Zone const& zone)
{
    return std::ranges::any_of(mMappings,
        [&](auto const& entry) { return entry.second.mayBeInUse() && regionOf(entry.first)->zone == &zone; });
}

void PageMap::report(PoolStats& stats) const noexcept
{
    stats.reservedBytes = mReservedBytes;
    stats.peakReservedBytes = mPeakReservedBytes;
    stats.pagesCreated = mPagesCreated;
    stats.pagesMoved = mPagesMoved;
    stats.pagesReleased = mPagesReleased;
}

void PageMap::validate()
{
    Address end = 0;
    for (auto const& [address, mapping] : mMappings)
    {
        auto const* const region = regionOf(address);
        require(end <= address && address == mapping.addresses.begin, "mappings do not overlap", address);
        require(
            region != nullptr && region->addresses.contains(mapping.addresses), "a mapping is in a region", address);
        require(std::ranges::count(mapping.page->mappings, address) == 1, "a page knows its mappings", address);
        require(mapping.isAlias() == region->zone->vacant.contains(mapping.addresses),
            "aliases, and no other mappings, are in vacant addresses", address);
        end = mapping.addresses.end;
    }

    std::size_t bytes = 0;
    std::size_t mappings = 0;
    std::map<Zone const*, std::size_t> bytesByZone;
    for (auto const& entry : mPages)
    {
        auto const& page = entry.second;
        for (auto const address : {page.at, page.home})
        {
            require(std::ranges::count(page.mappings, address) == 1, "a page is mapped here and at home", address);
        }
        require(regionOf(page.home)->zone == regionOf(page.at)->zone, "a page's home is in its zone", page.at);
        require(regionOf(page.at)->zone->isDormant || (page.handle && !mMappings.at(page.at).isSuspended),
            "only a dormant zone's pages lack memory", page.at);
        bytes += page.handle ? page.size : 0;
        mappings += page.mappings.size();
        bytesByZone[regionOf(page.at)->zone] += page.size;
    }
    for (auto const& page : mUnmapped)
    {
        bytes += page.size;
    }
    require(bytes == mReservedBytes, "the reserved bytes are those of all pages");
    require(mappings == mMappings.size(), "every mapping belongs to a page");
    for (auto const& region : mRegions)
    {
        require(bytesByZone[region->zone] == region->zone->pageBytes, "a zone counts its pages", beginOf(region));
    }
}

} // namespace tensorhold::detail::pool
