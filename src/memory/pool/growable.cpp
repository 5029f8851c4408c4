// Blocks that change their size in place. Each has an arena of its own, in which nothing else is allocated, so the
// addresses beyond its end are vacant or have pages that it had before.

#include "core/fail.h"
#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "memory/pool/poolCore.h"

#include <bit>

namespace tensorhold::detail::pool
{
namespace
{

//! A page is at most this share of the bytes before it, which bounds what a shrink cannot return.
constexpr std::size_t kOffsetPerPage = 4;
//! An idle page that is smaller than a new one by more than this takes too many driver calls.
constexpr std::size_t kSmallestSpareDivisor = 4;
//! Beyond this many, abandoned arenas give their idle pages to the driver, so that their addresses can go too.
constexpr std::size_t kMostAbandonedArenas = 8;
//! Ample for an idle device to pass a new fence.
constexpr std::chrono::microseconds kFenceLatency{500};

//! Chooses the pages for vacant addresses.
class GapFiller
{
public:
    GapFiller(std::vector<SparePage> const& spares, Address origin, std::size_t granularity)
        : mOrigin{origin}
        , mGranularity{granularity}
    {
        for (auto const& spare : spares)
        {
            mSparesBySize.emplace(spare.page->size, spare);
        }
    }

    void fill(Range gap)
    {
        while (!gap.empty())
        {
            auto const largest = std::clamp((gap.begin - mOrigin) / kOffsetPerPage, mGranularity, kLargestPage);
            auto size = std::bit_floor(std::min(largest, gap.size()));
            Page* page{};
            if (auto const spare = mSparesBySize.lower_bound(size);
                spare != mSparesBySize.end() && spare->first >= size / kSmallestSpareDivisor)
            {
                size = spare->first;
                page = taken.emplace_back(mSparesBySize.extract(spare).mapped()).page;
            }
            newBytes += page == nullptr ? size : 0;
            placements.push_back({{gap.begin, gap.begin + size}, page});
            gap.begin += size;
        }
    }

    std::vector<Placement> placements;
    std::vector<SparePage> taken;
    std::size_t newBytes{};

private:
    Address mOrigin;
    std::size_t mGranularity;
    std::multimap<std::size_t, SparePage, std::greater<>> mSparesBySize;
};

} // namespace

Address PoolCore::addGrowable(std::size_t maxBytes)
{
    auto guard = lock("growable");
    auto const granularity = mPages.getSource().getGranularity();
    if (!canMap())
    {
        fail("GrowableMemory: device {} has no virtual memory, so nothing can grow in place", mDevice);
    }
    if (maxBytes > kLargestBlock)
    {
        fail("GrowableMemory: a maximum of {} bytes is above the largest block, {} bytes", maxBytes, kLargestBlock);
    }
    auto const tag = currentTagLabel().tag;
    admit({"growable", tag, 0});
    if (mAbandoned.size() > kMostAbandonedArenas)
    {
        collectIdle();
    }
    eraseAbandonedArenas();

    auto const arena = addHiddenArena(mDevice >= 0 && tag != 0 && tagOf(tag).isSleepable ? tag : 0);
    auto& zone = mArenas.at(arena)[kLARGE];
    zone.isGrowable = true;
    try
    {
        mPages.addRegion(zone, std::max(maxBytes, granularity));
        auto const begin = zone.vacant.list().front().begin;
        extend(guard, zone, {begin, 0, false, tag}, 0);
        return begin;
    }
    catch (...)
    {
        guard.owns_lock() ? void() : guard.lock(); // A wait may have failed.
        mAbandoned.push_back(arena);
        throw;
    }
}

void PoolCore::growTo(Address block, std::size_t bytes)
{
    auto guard = lock("resize");
    auto const wanted = mGrowables.at(block);
    if (bytes <= wanted)
    {
        return;
    }
    auto& region = *mPages.regionOf(block);
    auto const present = region.blocks.at(block);
    admit({"resize", present.tag, bytes - wanted});
    if (bytes <= present.bytes)
    {
        setWanted(present, bytes);
        return;
    }
    ProfilerRange const range{"grow in place"};
    extend(guard, *region.zone, present, bytes);
}

void PoolCore::extend(Lock& guard, Zone& zone, Block block, std::size_t bytes)
{
    auto const size = roundUp(std::max<std::size_t>(bytes, 1), mPages.getSource().getGranularity());
    Request const request{block.bytes == 0 ? "growable" : "resize", block.tag, size - block.bytes};
    if (auto const ceiling = std::min(mLimit, mPages.getSource().getCapacity()); size > ceiling)
    {
        failOutOfMemory(request, describeCeiling(ceiling));
    }
    awaitPagesFor(guard, zone);
    // The lock may have been let go, in which time the end of a hold or a sleep may have shrunk the block.
    auto const refresh
        = [&] { block = block.bytes != 0 ? mPages.regionOf(block.begin)->blocks.at(block.begin) : block; };
    Range added;
    makingRoom(guard, request,
        [&]
        {
            refresh();
            admit({request.operation, block.tag, block.bytes != 0 ? bytes - mGrowables.at(block.begin) : 0});
            added = backWithPages(zone, block.begin, {block.range().end, block.begin + size});
        });
    setBackedSize(block, block.bytes + added.size());
    setWanted(block, bytes);
}

void PoolCore::awaitPagesFor(Lock& guard, Zone const& zone)
{
    // At the limit a stream may have taken pages from here that were still in use.
    DeviceFences none{DeviceFences::For::kNOTHING};
    HostWait wait{mPages.listAliasFences(zone.arena, none), {}, std::chrono::steady_clock::now() + kFenceLatency};
    // Other growable blocks' ends wait for the whole device, and are free in a moment if that is idle.
    DeviceFences deviceFences;
    for (auto const freed : mHeld.listFreed())
    {
        if (auto const* const home = mPages.regionOf(freed.begin)->zone; home != &zone && home->isGrowable)
        {
            auto const fences = mHeld.findFences(freed.begin, deviceFences).value_or(Fences{});
            std::ranges::copy_if(
                fences, std::back_inserter(wait.any), [](auto const& each) { return !each->hasPassed(); });
        }
    }
    if (!wait.all.empty() || !wait.any.empty())
    {
        guard.unlock();
        wait.run();
        guard.lock();
    }
}

void PoolCore::setWanted(Block block, std::size_t bytes)
{
    auto const before = std::exchange(mGrowables[block.begin], bytes);
    if (!mPages.regionOf(block.begin)->zone->isDormant)
    {
        mStats.liveBytes = mStats.liveBytes - before + bytes;
        mStats.peakLiveBytes = std::max(mStats.peakLiveBytes, mStats.liveBytes);
    }
    if (block.tag != 0)
    {
        auto& state = mTags[block.tag];
        state.tally.liveBytes = state.tally.liveBytes - before + bytes;
        state.publish();
        state.joint->notePeak();
    }
}

void PoolCore::setBackedSize(Block block, std::size_t size)
{
    auto& region = *mPages.regionOf(block.begin);
    bool const isAwake = !region.zone->isDormant;
    if (block.bytes != 0)
    {
        region.blocks.erase(block.begin);
        --mLargeBlocks;
        ++mStats.frees;
        isAwake ? record(recording::Action::kFREE, block) : void();
    }
    if (block.tag != 0)
    {
        auto& rounded = mTags[block.tag].tally.roundedBytes;
        rounded = rounded - block.bytes + size;
    }
    if (isAwake)
    {
        mStats.usedBytes = mStats.usedBytes - block.bytes + size;
        mGrowth.noteUse(mStats.usedBytes);
    }
    block.bytes = size;
    if (size != 0)
    {
        region.blocks.set(block);
        ++mLargeBlocks;
        ++mStats.allocations;
        record(recording::Action::kALLOCATE, block);
    }
}

Range PoolCore::backWithPages(Zone& zone, Address origin, Range wanted)
{
    // A fence for the whole device could ruin a capture that the pool has not heard of, so only awaitPagesFor has one.
    DeviceFences none{DeviceFences::For::kNOTHING};
    pollOthers(nullptr, none);
    gatherIdle(nullptr, nullptr);
    mPages.pollAliases(none);
    auto spares = listSpares(nullptr);
    std::erase_if(
        spares, [&](SparePage const& spare) { return mPages.regionOf(spare.addresses.begin)->zone == &zone; });

    GapFiller filler{spares, origin, mPages.getSource().getGranularity()};
    std::vector<Range> present;
    auto backed = wanted.begin;
    for (auto next = mPages.firstMappingFrom(backed); next != mPages.getMappings().end() && next->first < wanted.end;
         ++next)
    {
        if (auto const& mapping = next->second; !mapping.isAlias())
        {
            filler.fill({backed, mapping.addresses.begin});
            backed = present.emplace_back(mapping.addresses).end;
        }
        else if (mapping.mayBeInUse())
        {
            fail<OutOfMemory>("queued work still uses {:#x}", next->first);
        }
    }
    filler.fill({backed, std::max(backed, wanted.end)});
    claimRoom(filler.newBytes);
    mPages.place(zone, filler.placements, {});

    for (auto const& spare : filler.taken)
    {
        spare.owner->cut(spare.addresses);
    }
    Range const result{wanted.begin, std::max(backed, wanted.end)};
    Range tail;
    for (auto const page : present)
    {
        if (auto* const set = tail.contains(page) ? nullptr : findFreeSet(zone, page))
        {
            set->cut(page);
        }
        else if (!tail.contains(page))
        {
            tail = mHeld.takeBack(page.begin);
        }
    }
    if (tail.end > result.end)
    {
        mHeld.setAsideTail(origin, {result.end, tail.end}, mDevice);
    }
    return result;
}

RangeAllocator* PoolCore::findFreeSet(Zone& zone, Range page)
{
    for (auto& [key, lane] : mLanes.all())
    {
        if (lane.getArena() == zone.arena && lane.stock(kLARGE).contains(page))
        {
            return &lane.stock(kLARGE);
        }
    }
    return zone.idle.contains(page) ? &zone.idle : nullptr;
}

void PoolCore::shrinkTo(Address block, std::size_t bytes)
{
    auto const guard = lock("resize");
    auto const present = mPages.regionOf(block)->blocks.at(block);
    setWanted(present, std::min(bytes, mGrowables.at(block)));
    shedPages(block);
}

void PoolCore::shedPages(Address block)
{
    auto const& region = *mPages.regionOf(block);
    auto const present = region.blocks.at(block);
    auto const wanted = mGrowables.at(block);
    auto const last = mPages.firstMappingFrom(block + std::max<std::size_t>(wanted, 1) - 1);
    Range const tail{last->second.addresses.end, present.range().end};
    if (!tail.empty() && mHeld.countHolds(block) == 0 && !region.zone->isDormant)
    {
        setBackedSize(present, present.bytes - tail.size());
        mHeld.setAsideTail(block, tail, mDevice);
        releaseIfOnHost(region.zone->arena);
    }
}

void PoolCore::removeGrowable(Address block)
{
    auto const guard = lock("free");
    auto const& region = *mPages.regionOf(block);
    auto const whole = region.blocks.at(block);
    setWanted(whole, 0);
    setBackedSize(whole, 0);
    mGrowables.erase(block);
    mHeld.setAside(whole.range(), mDevice);
    mAbandoned.push_back(region.zone->arena);
    releaseIfOnHost(region.zone->arena);
}

// No trim reaches the process's host pool, and the kernel makes a page as quickly as the pool moves one.
void PoolCore::releaseIfOnHost(ArenaId arena)
{
    if (mDevice < 0)
    {
        collectIdle();
        releaseIdlePages(0, arena);
        eraseAbandonedArenas();
    }
}

void PoolCore::eraseAbandonedArenas()
{
    if (mAbandoned.empty())
    {
        return;
    }
    DeviceFences none{DeviceFences::For::kNOTHING};
    mPages.pollAliases(none);
    for (auto const arena : std::vector{mAbandoned})
    {
        auto const& zone = mArenas.at(arena)[kLARGE];
        if (mAbandoned.size() > kMostAbandonedArenas)
        {
            releaseIdlePages(0, arena);
        }
        if (zone.pageBytes == 0 && !zone.isDormant && !mPages.hasBusyAlias(zone))
        {
            eraseArena(arena);
            std::erase(mAbandoned, arena);
        }
    }
}

} // namespace tensorhold::detail::pool
