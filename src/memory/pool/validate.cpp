#include "memory/pool/invariant.h"
#include "memory/pool/poolCore.h"

#include <algorithm>

namespace tensorhold::pool
{
namespace
{

//! The union of `ranges`, which must not overlap.
std::vector<Range> merge(std::vector<Range> ranges, char const* invariant)
{
    std::ranges::sort(ranges, {}, &Range::begin);
    std::vector<Range> merged;
    for (auto const range : ranges)
    {
        require(merged.empty() || merged.back().end <= range.begin, invariant, range.begin);
        if (!merged.empty() && merged.back().end == range.begin)
        {
            merged.back().end = range.end;
        }
        else
        {
            merged.push_back(range);
        }
    }
    return merged;
}

} // namespace

void PoolCore::validate()
{
    auto const guard = lock("validate");
    mPages.validate();

    std::vector<Range> backed;
    std::vector<Range> accounted = mHeld.listFreed();
    std::size_t heldBytes = 0;
    for (auto const block : accounted)
    {
        heldBytes += block.size();
    }
    require(heldBytes == mHeld.getFreedBytes(), "the held bytes are those of the held blocks");

    PoolStats counted;
    std::size_t largeBlocks = 0;
    for (auto const& [address, mapping] : mPages.getMappings())
    {
        if (mapping.isAlias())
        {
            continue;
        }
        backed.push_back(mapping.addresses);
        auto const& region = *mPages.regionOf(address);
        for (auto const block : region.blocks.list(mapping.addresses))
        {
            require(classOf(block.bytes) == region.zone->sizeClass, "a block is in its size's zone", block.begin);
            require(block.hasUses || !mHeld.knows(block.begin), "a block with uses says so", block.begin);
            accounted.push_back(block.range());
            counted.liveBytes += block.bytes;
            counted.usedBytes += block.range().size();
            largeBlocks += classOf(block.bytes) == kLARGE ? 1 : 0;
            ++counted.allocations;
        }
    }
    require(counted.liveBytes == mStats.liveBytes && counted.usedBytes == mStats.usedBytes
            && counted.allocations == mStats.allocations - mStats.frees && largeBlocks == mLargeBlocks,
        "the statistics count the live blocks");

    auto const addFree = [&](Zone const& zone, std::vector<Range> const& ranges)
    {
        for (auto const range : ranges)
        {
            auto const* const region = mPages.regionOf(range.begin);
            require(region != nullptr && region->zone == &zone && region->addresses.contains(range),
                "a free range is in one region of its zone", range.begin);
            accounted.push_back(range);
        }
    };
    for (auto const& [arena, zones] : mArenas)
    {
        for (auto const& zone : zones)
        {
            zone.idle.validate();
            zone.vacant.validate();
            addFree(zone, zone.idle.list());
        }
    }
    for (auto const& [key, lane] : mLanes.all())
    {
        for (auto const& zone : mArenas.at(lane.getArena()))
        {
            addFree(zone, lane.validate(zone.sizeClass));
        }
    }
    require(merge(accounted, "no address is live, held or free twice") == merge(backed, "pages do not overlap"),
        "the live, held and free addresses are exactly those with a page");
}

} // namespace tensorhold::pool
