#include "memory/residency/sleepRules.h"

#include "core/fail.h"
#include "memory/pool/inventory.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold::detail::pool
{

void requireSleepable(PoolParts& parts, TagId tag)
{
    if (parts.accounts.getTags().open(tag).getTally().liveBytes != 0 && !parts.canMap())
    {
        fail("sleep: device {} has no virtual memory, so its addresses cannot outlast their pages", parts.device);
    }
    auto const isOwn = [&](Range range) { return parts.pages.zoneOf(range.begin).owner == tag; };
    auto const refuseIfHeld = [&](Range range, UseSet const* uses)
    {
        if (uses != nullptr && uses->hasHoldOnPages() && isOwn(range))
        {
            fail("sleep: the block of {} at {:#x}, of the tag {}, is shared with another process or has a hold, as "
                 "for a registration; release that first",
                formatByteSize(range.size()), range.begin, describeTag(tag));
        }
    };
    parts.held.getFreed().forEach([&](auto const& entry) { refuseIfHeld(entry.item.addresses, &entry.uses); });
    for (auto const& live : listLive(parts))
    {
        auto const begin = live.addresses.begin;
        if (live.tag == tag && !isOwn(live.addresses))
        {
            fail("sleep: the block of {} at {:#x} has the tag {}, but is outside its arena: it is older than the "
                 "tag's being sleepable, or was asked of another arena; allocate it outside the tag",
                formatByteSize(live.bytes), begin, describeTag(tag));
        }
        auto const owner = live.isBlock ? begin : parts.pages.regionOf(begin)->addresses.begin;
        refuseIfHeld(live.addresses, parts.held.findUses(owner));
    }
}

} // namespace tensorhold::detail::pool
