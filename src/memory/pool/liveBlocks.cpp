#include "memory/pool/liveBlocks.h"

#include "core/fail.h"
#include "memory/pool/inventory.h"

namespace tensorhold::detail::pool
{
namespace
{

[[noreturn]] void failNotLive(PoolParts& parts, Address address)
{
    auto const* const region = parts.pages.regionOf(address);
    if (region == nullptr)
    {
        fail("DevicePool::free: {:#x} is not an address of this pool", address);
    }
    if (region->zone->isReserved)
    {
        fail("DevicePool::free: {:#x} is growable memory or sparse memory: destroy its owner to free it", address);
    }
    if (auto const block = findBlock(parts, address); block.bytes != 0)
    {
        fail("DevicePool::free: {:#x} is {} bytes into the block of {} bytes at {:#x}", address, address - block.begin,
            block.bytes, block.begin);
    }
    fail("DevicePool::free: no live block is at {:#x}; it was freed already, or never allocated", address);
}

} // namespace

Address LiveBlocks::allocate(std::size_t bytes, std::size_t alignment, Timeline const& timeline, ArenaId arena,
    FrameworkNote note, HostWait& wait)
{
    // A little less would do, but then the free memory behind the block would begin unaligned, and could serve no hit.
    auto const padding = alignment != kBlockAlignment ? alignment : 0;
    if (classOf(bytes) == kSMALL && classOf(roundUp(bytes, kBlockAlignment) + padding) == kLARGE)
    {
        bytes = kLargestSmallBlock + 1; // It will lie among the large blocks, whose table can list no small one.
    }
    auto const label = currentTagLabel();
    Request const request{"DevicePool::allocate", label.tag, bytes, &timeline};
    if (label.purpose != Purpose::kPIECE)
    {
        mParts.freeSpace.requireUsersArena(arena, "allocate");
    }
    if (auto const ceiling = std::min(mParts.supply.getHighestCeiling(), kLargestBlock); bytes > ceiling)
    {
        failAtCeiling(mParts, request, ceiling);
    }
    auto const claim = admit(mParts, request);
    bool const maySleep
        = label.tag != 0 && mParts.device >= 0 && tagOf(label.tag).isSleepable && arena == ArenaId::kDEFAULT;
    auto const home = maySleep ? mParts.freeSpace.findOrAddTagArena(label.tag) : arena;
    auto& lane = mParts.freeSpace.getLanes().findOrAdd(timeline, home);
    if (++mAllocations % GrowthPolicy::kAllocationsBetweenPolls == 0)
    {
        tendAtAllocation(lane);
    }
    auto const size = roundUp(bytes, kBlockAlignment);
    auto guard = lane.lock();
    auto address = lane.take(size + padding);
    guard.unlock();
    if (address == 0)
    {
        address = mReclaimer.refill(lane, {request.operation, request.tag, bytes + padding, &timeline}, wait);
    }
    if (address != 0 && padding != 0)
    {
        // The refill may have struck the lane off the list of those with free memory.
        auto& listed = mParts.freeSpace.getLanes().findOrAdd(timeline, home);
        address = cutPadding(listed, {address, address + size + padding}, size, alignment);
    }
    if (address != 0)
    {
        Block const block{address, bytes, timeline.getGraph() != nullptr, label.tag, note};
        if (block.hasUses)
        {
            mParts.held.addOrigin(address, timeline);
        }
        mParts.pages.regionOf(address)->blocks.set(block);
        mParts.accounts.addBlock(block);
        mParts.notify({PoolEvent::Kind::kALLOCATE, address, bytes, label.tag, timeline.getStream()});
    }
    return address;
}

Address LiveBlocks::cutPadding(Lane& lane, Range taken, std::size_t size, std::size_t alignment)
{
    auto const begin = roundUp(taken.begin, alignment);
    auto const guard = lane.lock();
    for (auto const spare : {Range{taken.begin, begin}, Range{begin + size, taken.end}})
    {
        if (!spare.empty())
        {
            lane.markBusy(classOf(size), spare);
            lane.stock(classOf(size)).give(spare);
        }
    }
    return begin;
}

void LiveBlocks::free(Address address, Timeline const* timeline, int device)
{
    auto* const region = mParts.pages.regionOf(address);
    auto const block = region != nullptr ? region->blocks.at(address) : Block{};
    if (block.bytes == 0)
    {
        failNotLive(mParts, address);
    }
    region->blocks.erase(address);
    mParts.accounts.removeBlock(block, region->zone->isAsleep);
    // The observer heard of a sleeping block's end when it fell asleep.
    if (!region->zone->isAsleep)
    {
        mParts.notify({PoolEvent::Kind::kFREE, address, block.bytes, block.tag,
            timeline != nullptr ? timeline->getStream() : nullptr});
    }
    if (timeline == nullptr)
    {
        mParts.held.setAside(block.range(), device);
        return;
    }
    if (!mParts.held.dismissIfOnlyUsedBy(address, *timeline))
    {
        mParts.held.setAside(block.range(), *timeline);
        return;
    }
    auto& lane = mParts.freeSpace.getLanes().findOrAdd(*timeline, region->zone->arena);
    {
        auto const guard = lane.lock();
        lane.give(block.range());
    }
    tendAfterFree(lane);
}

void LiveBlocks::tendAtAllocation(Lane& lane)
{
    if (mParts.growth.isPolling())
    {
        mReclaimer.pollBetweenMisses(lane);
    }
}

void LiveBlocks::tendAfterFree(Lane& lane)
{
    mGrower.getMover().resetLayoutIfDue(lane);
    if (auto guard = lane.lock(); lane.isEventDue())
    {
        guard.unlock();
        lane.recordEvent();
    }
}

Address LiveBlocks::findOwner(Address address) const
{
    return findTenant(mParts, address) != nullptr ? mParts.pages.regionOf(address)->addresses.begin
                                                  : findBlock(mParts, address).begin;
}

void LiveBlocks::addUse(Address owner, Use use)
{
    auto& blocks = mParts.pages.regionOf(owner)->blocks;
    if (auto block = blocks.at(owner); block.bytes != 0)
    {
        block.hasUses = true;
        blocks.set(block);
    }
    mParts.held.addUse(owner, std::move(use));
}

} // namespace tensorhold::detail::pool
