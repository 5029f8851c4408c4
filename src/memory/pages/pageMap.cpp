#include "memory/pages/pageMap.h"

#include "core/invariant.h"
#include "core/sizeMath.h"
#include "lifetime/useLog.h"

#include <algorithm>
#include <bit>

namespace tensorhold::detail::pool
{

PageMap::PageMap(PageSupply& supply)
    : mSupply{supply}
    , mSource{supply.getSource()}
{
}

void PageMap::insertRegion(Zone& zone, Range addresses)
{
    forgetUses(toPointer(addresses.begin), addresses.size());
    mRegions.insert(zone, addresses);
}

Range PageMap::addRegion(Zone& zone, std::size_t size)
{
    // One more granule is reserved and never used, which keeps regions apart.
    auto const granularity = mSource.getGranularity();
    size = roundUp(size, granularity);
    auto const begin = mSource.reserve(size + granularity);
    try
    {
        Range const addresses{begin, begin + size};
        insertRegion(zone, addresses);
        zone.vacant.give(addresses);
        return addresses;
    }
    catch (...)
    {
        logFailure([&] { mSource.unreserve(begin, size + granularity); });
        throw;
    }
}

void PageMap::removeRegions(Zone& zone)
{
    if (zone.pageBytes != 0 || !listAliasUses(zone).empty())
    {
        fail("DevicePool::destroyArena: a stream or a graph still uses memory in arena {}",
            static_cast<std::uint32_t>(zone.arena));
    }
    for (auto const addresses : zone.vacant.list())
    {
        mMappings.unmapAliasesIn(addresses);
        mSource.unreserve(addresses.begin, addresses.size() + mSource.getGranularity());
        zone.vacant.cut(addresses);
        mRegions.erase(*regionOf(addresses.begin));
    }
}

Page& PageMap::adopt(PageHandle handle, std::size_t size)
{
    mSupply.notePeak();
    ++mLastSerial;
    return mPages.emplace(mLastSerial, Page{mLastSerial, handle, size}).first->second;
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
                placement.page != nullptr ? placement.page->handle.value() : mSupply.create(placement.to.size()));
        }
        mMappings.mapAll(placements, handles);
    }
    catch (...)
    {
        for (std::size_t index = 0; index < handles.size(); ++index)
        {
            if (placements[index].page == nullptr)
            {
                mSupply.undoCreate(handles[index], placements[index].to.size());
            }
        }
        throw;
    }

    auto const sharedUse = mMappings.share(lastUse);
    ++mRuns;
    for (std::size_t index = 0; index < placements.size(); ++index)
    {
        auto const& placement = placements[index];
        auto const to = placement.to;
        auto& page = placement.page != nullptr ? *placement.page : adopt(handles[index], to.size());
        auto* const from = page.at != 0 ? &zoneOf(page.at) : nullptr;
        if (from != nullptr)
        {
            from->vacant.give({page.at, page.at + page.size});
            from->pageBytes -= page.size;
            mSource.vacate(page.at, page.size);
            mMappings.leaveAlias(page.at, placement.isBusy ? sharedUse : nullptr);
            mPagesMoved += placement.isMapped ? 0 : 1;
        }
        if (!placement.isMapped)
        {
            mMappings.add(to, page, mRuns);
        }
        page.at = to.begin;
        if (from != &zone || !zone.mainRegion.contains(page.home))
        {
            page.home = from == &zone && !zone.mainRegion.contains(page.at) ? std::min(page.home, page.at) : page.at;
        }
        setDisplaced(page, page.at != page.home);
        zone.vacant.cut(to);
        zone.pageBytes += page.size;
        if (!placement.isMapped && !zone.isReserved)
        {
            mRegions.publish(to);
        }
    }
    logFailure([this] { mMappings.dropUnwantedAliases(); });
}

void PageMap::setDisplaced(Page& page, bool isDisplaced)
{
    if (isDisplaced && !page.displacedIndex)
    {
        mDisplaced.push_back(&page);
        page.displacedIndex = mDisplaced.size() - 1;
    }
    else if (!isDisplaced && page.displacedIndex)
    {
        auto const index = *page.displacedIndex;
        mDisplaced[index] = mDisplaced.back();
        mDisplaced[index]->displacedIndex = index;
        mDisplaced.pop_back();
        page.displacedIndex.reset();
    }
}

std::span<Page* const> PageMap::listDisplaced()
{
    // A page whose home was unmapped is at home where it is.
    for (auto index = mDisplaced.size(); index-- > 0;)
    {
        setDisplaced(*mDisplaced[index], mDisplaced[index]->at != mDisplaced[index]->home);
    }
    return mDisplaced;
}

std::size_t PageMap::fixedPageSize(std::size_t size) const noexcept
{
    // The last few bytes are never used, which keeps regions apart.
    return roundUp(size + kBlockAlignment, mSource.getGranularity());
}

Range PageMap::addFixedPage(Zone& zone, std::size_t size)
{
    auto const pageSize = fixedPageSize(size);
    auto const handle = mSupply.create(pageSize);
    Range const addresses{handle, handle + pageSize - kBlockAlignment};
    try
    {
        insertRegion(zone, addresses);
    }
    catch (...)
    {
        mSupply.undoCreate(handle, pageSize);
        throw;
    }
    auto& page = adopt(handle, pageSize);
    page.at = page.home = handle;
    mMappings.add(addresses, page, 0);
    zone.pageBytes += pageSize;
    mRegions.publish({handle, handle + pageSize});
    return addresses;
}

void PageMap::remove(Page& page)
{
    // An idle page's aliases are idle too: a page stays busy, wherever it moves, until the work on it is done.
    for (auto const address : std::vector{page.mappings})
    {
        if (address != page.at)
        {
            mMappings.unmapAt(address);
        }
    }
    mMappings.unmapAt(page.at);
    auto const& region = *regionOf(page.at);
    region.zone->pageBytes -= page.size;
    if (mSource.canMap())
    {
        region.zone->vacant.give({page.at, page.at + page.size});
    }
    else
    {
        mRegions.erase(region);
    }
    if (page.handle)
    {
        mSupply.takeBack(*page.handle, page.size);
    }
    setDisplaced(page, false);
    mPages.erase(std::uint64_t{page.serial});
}

std::vector<Page*> PageMap::listPages(Zone const* zone) const
{
    std::vector<Page*> pages;
    for (auto const region : mRegions.list(zone))
    {
        std::ranges::copy(listPagesIn(region), std::back_inserter(pages));
    }
    return pages;
}

std::vector<Page*> PageMap::listPagesIn(Range addresses) const
{
    std::vector<Page*> pages;
    for (auto const& [address, mapping] : mappingsIn(addresses))
    {
        if (!mapping.isAlias())
        {
            pages.push_back(mapping.page);
        }
    }
    return pages;
}

void PageMap::evict(Range addresses)
{
    for (auto* const page : listPagesIn(addresses))
    {
        for (auto const address : std::vector{page->mappings})
        {
            // An alias that a graph may still have as an argument has to come back with the page.
            if (auto& mapping = mMappings.at(address); mapping.isAlias() && !mapping.mayBeInUse())
            {
                mMappings.unmapAt(address);
            }
            else if (!mapping.isEvicted)
            {
                mSource.unmap(address, page->size);
                mapping.isEvicted = true;
            }
        }
    }
}

void PageMap::releaseEvicted(Range addresses)
{
    for (auto* const page : listPagesIn(addresses))
    {
        if (page->handle)
        {
            mSupply.takeBack(*page->handle, page->size);
            page->handle.reset();
        }
    }
}

void PageMap::mergeReleased(Range addresses, std::size_t pageBytes)
{
    std::vector<Range> pages;
    for (auto const* const page : listPagesIn(addresses))
    {
        if (Range const own{page->at, page->at + page->size};
            !page->handle && page->mappings.size() == 1 && page->size < pageBytes && addresses.contains(own))
        {
            pages.push_back(own);
        }
    }
    for (auto const run : joinAdjacent(std::move(pages)))
    {
        if (run.size() / pageBytes + std::popcount(run.size() % pageBytes) < listPagesIn(run).size())
        {
            replaceReleased(run, pageBytes);
        }
    }
}

void PageMap::replaceReleased(Range addresses, std::size_t pageBytes)
{
    for (auto* const page : listPagesIn(addresses))
    {
        mMappings.unmapAt(page->at);
        setDisplaced(*page, false);
        mPages.erase(std::uint64_t{page->serial});
    }
    ++mRuns;
    for (auto rest = addresses; !rest.empty();)
    {
        auto const size = std::min(pageBytes, std::bit_floor(rest.size()));
        ++mLastSerial;
        auto& page
            = mPages.emplace(mLastSerial, Page{mLastSerial, std::nullopt, size, rest.begin, rest.begin}).first->second;
        rest.begin += size;
        mMappings.add({page.at, rest.begin}, page, mRuns);
        mMappings.at(page.at).isEvicted = true;
    }
}

void PageMap::restore(Range addresses)
{
    try
    {
        mapEvicted(addresses);
    }
    catch (...)
    {
        // No mapping may be left waiting for its grant: an alias could be unmapped before the next try, and the driver
        // would then ruin the page. See PageSource::grantAccess.
        logFailure([&] { evict(addresses); });
        throw;
    }
}

void PageMap::mapEvicted(Range addresses)
{
    std::vector<Range> mapped;
    for (auto* const page : listPagesIn(addresses))
    {
        if (!page->handle)
        {
            page->handle = mSupply.reuseOrCreate(page->size);
            mSupply.notePeak();
        }
        for (auto const address : page->mappings)
        {
            auto& mapping = mMappings.at(address);
            if (mapping.isEvicted)
            {
                mSource.map(address, page->size, *page->handle);
                mapping.isEvicted = false;
            }
            mapped.push_back(mapping.addresses);
        }
    }
    for (auto const run : joinAdjacent(std::move(mapped)))
    {
        mSource.grantAccess(run.begin, run.size());
    }
}

std::size_t PageMap::countReleasedBytes(Range addresses) const
{
    std::size_t bytes = 0;
    for (auto const* const page : listPagesIn(addresses))
    {
        bytes += page->handle ? 0 : page->size;
    }
    return bytes;
}

void PageMap::releaseAll() noexcept
{
    logFailure([this] { mSpareMapping.drop(mSource); });
    for (auto const& entry : mappingsIn(kAllAddresses))
    {
        if (auto const& mapping = entry.second; mSource.canMap() && !mapping.isEvicted)
        {
            logFailure([&] { mSource.unmap(mapping.addresses.begin, mapping.page->size); });
        }
    }
    for (auto const& [serial, page] : mPages)
    {
        if (page.handle)
        {
            mSupply.undoCreate(*page.handle, page.size);
        }
    }
    logFailure([this] { mSupply.releaseReturned(); });
    for (auto const region : mSource.canMap() ? mRegions.list() : std::vector<Range>{})
    {
        logFailure([&] { mSource.unreserve(region.begin, region.size() + mSource.getGranularity()); });
    }
}

std::vector<std::shared_ptr<Milestone>> PageMap::listAliasUses(Zone const& zone) const
{
    std::vector<std::shared_ptr<Milestone>> uses;
    for (auto const region : mRegions.list(&zone))
    {
        for (auto const& [address, mapping] : mappingsIn(region))
        {
            if (mapping.isAlias() && mapping.mayBeInUse())
            {
                uses.push_back(mapping.lastUse);
            }
        }
    }
    return uses;
}

void PageMap::addPeer(int peer)
{
    mSource.addPeer(peer);
    if (!mSource.canMap())
    {
        return;
    }
    try
    {
        for (auto const& [serial, page] : mPages)
        {
            if (!page.handle)
            {
                continue;
            }
            mSpareMapping.map(mSource, *page.handle, page.size);
            for (auto const address : page.mappings)
            {
                if (!mMappings.at(address).isEvicted)
                {
                    mSource.grantAccess(address, page.size);
                }
            }
        }
        mSpareMapping.drop(mSource);
    }
    catch (...)
    {
        logFailure([this] { mSpareMapping.drop(mSource); });
        throw;
    }
}

void PageMap::validate() const
{
    mRegions.validate();
    mMappings.validate();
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
        require(page.at == page.home || (page.displacedIndex && mDisplaced.at(*page.displacedIndex) == &page),
            "a page that is away from home is listed", page.at);
        require(regionOf(page.home)->zone == regionOf(page.at)->zone, "a page's home is in its zone", page.at);
        require(regionOf(page.at)->zone->isAsleep
                || (page.handle && !mappingsIn({page.at, page.at + 1}).begin()->second.isEvicted),
            "only a sleeping zone's pages lack memory", page.at);
        bytes += page.handle ? page.size : 0;
        mappings += page.mappings.size();
        bytesByZone[regionOf(page.at)->zone] += page.size;
    }
    mSupply.validate(bytes);
    require(mappings == mMappings.size(), "every mapping belongs to a page");
    for (auto const region : mRegions.list())
    {
        auto const& zone = zoneOf(region.begin);
        require(bytesByZone[&zone] == zone.pageBytes, "a zone counts its pages", region.begin);
    }
}

} // namespace tensorhold::detail::pool
