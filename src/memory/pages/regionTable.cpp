#include "memory/pages/regionTable.h"

#include "core/invariant.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <map>

namespace tensorhold::detail::pool
{
namespace
{

Address beginOf(std::unique_ptr<Region> const& region) noexcept
{
    return region->addresses.begin;
}

} // namespace

Region* RegionTable::search(Address address) const noexcept
{
    auto const above = std::ranges::upper_bound(mRegions, address, {}, beginOf);
    if (above == mRegions.begin() || !(*(above - 1))->addresses.contains(address))
    {
        return nullptr;
    }
    return (above - 1)->get();
}

void RegionTable::publish(Range addresses) noexcept
{
    mDirectory.set(addresses, search(addresses.begin));
}

void RegionTable::insert(Zone& zone, Range addresses)
{
    // NOLINTNEXTLINE(modernize-make-unique): an aggregate
    std::unique_ptr<Region> region{new Region{addresses, &zone, {addresses, zone.sizeClass}}};
    zone.regionEnds.reserve(zone.regionEnds.size() + 1);
    mRegions.insert(std::ranges::upper_bound(mRegions, addresses.begin, {}, beginOf), std::move(region));
    zone.regionEnds.push_back(addresses.end);
    zone.addressBytes += addresses.size();
}

void RegionTable::erase(Region const& region) noexcept
{
    std::erase(region.zone->regionEnds, region.addresses.end);
    region.zone->addressBytes -= region.addresses.size();
    if (!region.zone->isReserved)
    {
        // A fixed page's region ends a few bytes before the page does.
        mDirectory.set({region.addresses.begin, region.addresses.end + kBlockAlignment}, nullptr);
    }
    mRegions.erase(std::ranges::lower_bound(mRegions, region.addresses.begin, {}, beginOf));
}

std::vector<Range> RegionTable::list(Zone const* zone) const
{
    std::vector<Range> ranges;
    for (auto const& region : mRegions)
    {
        if (zone == nullptr || region->zone == zone)
        {
            ranges.push_back(region->addresses);
        }
    }
    return ranges;
}

void RegionTable::validate() const
{
    Address end = 0;
    std::map<Zone const*, std::size_t> bytesByZone;
    for (auto const& region : mRegions)
    {
        require(end < beginOf(region), "regions do not touch", beginOf(region));
        end = region->addresses.end;
        // A region's first addresses get its first pages, and all of them can be too many to look at.
        mDirectory.validate(region->addresses.clippedTo({beginOf(region), beginOf(region) + kGiB}), region.get());
        bytesByZone[region->zone] += region->addresses.size();
    }
    for (auto const& [zone, bytes] : bytesByZone)
    {
        require(zone->addressBytes == bytes, "a zone counts its addresses");
        zone->vacant.validate();
    }
}

} // namespace tensorhold::detail::pool
