#include "memory/pool/access.h"

#include "device/context.h"
#include "memory/pool/inventory.h"
#include "memory/pool/pool.h"

namespace tensorhold::detail::pool
{
namespace
{

//! A block that no framework has noted counts as none.
NotedBlock toNotedBlock(Block block) noexcept
{
    return {block.note.getStream() != 0 ? block.bytes : 0, block.note};
}

} // namespace

void const* identify(DevicePool& pool) noexcept
{
    return &Pool::of(pool);
}

bool canMap(DevicePool& pool) noexcept
{
    return Pool::of(pool).canMap();
}

ArenaId createArenaForPieces(DevicePool& pool, TagId tag)
{
    return tag == 0 ? pool.createArena() : Pool::of(pool).lock("createArena").parts.freeSpace.createHiddenArena(tag);
}

Address allocateForFramework(DevicePool& pool, std::size_t bytes, StreamRef stream, ArenaId arena, FrameworkNote note)
{
    return Pool::of(pool).allocateForFramework(bytes, stream, arena, note);
}

Address allocateForFramework(
    DevicePool& pool, std::size_t bytes, Timeline const& timeline, ArenaId arena, std::size_t alignment)
{
    return Pool::of(pool).allocate(bytes, timeline, arena, {}, alignment);
}

void freeForFramework(DevicePool& pool, Address block, StreamRef stream)
{
    Pool::of(pool).freeForFramework(block, stream);
}

void freeForFramework(DevicePool& pool, Address block, Timeline const& timeline)
{
    Pool::of(pool).free(block, timeline);
}

Address allocateIfHit(DevicePool& pool, std::size_t bytes, StreamRef const& stream, ArenaId arena, FrameworkNote note)
{
    return Pool::of(pool).allocateIfHit(bytes, stream, arena, note);
}

Address allocateIfHit(DevicePool& pool, std::size_t bytes, Timeline const& timeline)
{
    return Pool::of(pool).allocateIfHit(bytes, timeline, ArenaId::kDEFAULT, {});
}

bool freeIfHit(DevicePool& pool, Address block, std::span<StreamRef const> streams)
{
    return Pool::of(pool).freeIfHit(block, streams);
}

NotedBlock findNotedQuickly(DevicePool& pool, Address address) noexcept
{
    return toNotedBlock(Pool::of(pool).findBlockQuickly(address));
}

std::pair<Address, NotedBlock> findNoted(DevicePool& pool, Address address)
{
    auto const block = findBlock(Pool::of(pool).lock("find").parts, address);
    return {block.begin, toNotedBlock(block)};
}

void countForFramework(DevicePool& pool, std::size_t bytes, std::size_t requested, bool isFreed)
{
    Pool::of(pool).getAccounts().countForFramework(bytes, requested, isFreed);
}

FrameworkCounts getFrameworkCounts(DevicePool& pool)
{
    auto const totals = Pool::of(pool).getAccounts().getTotals();
    FrameworkCounts counts;
    std::size_t counter = kFRAMEWORK;
    for (std::size_t kind = 0; kind < counts.allocations.size(); ++kind)
    {
        for (auto* const measure : {&counts.allocations, &counts.bytes, &counts.requestedBytes})
        {
            (*measure)[kind] = {totals.added[counter], totals.removed[counter], totals.peaks[counter]};
            ++counter;
        }
    }
    return counts;
}

void resetFrameworkPeaks(DevicePool& pool)
{
    Pool::of(pool).getAccounts().resetPeaks(kFRAMEWORK, kCOUNTERS);
}

void fenceFreedMemory(DevicePool& pool)
{
    auto const locked = Pool::of(pool).lock("synchronize");
    DeviceFences deviceFences;
    locked.trimmer.poll(nullptr, deviceFences);
    static_cast<void>(locked.parts.held.listFences(deviceFences));
    locked.parts.pages.pollAliases(deviceFences);
}

void collectIdleMemory(DevicePool& pool)
{
    Pool::of(pool).lock("allocate").trimmer.collectIdle();
}

bool addUse(DevicePool& pool, Address address, Use const& use)
{
    return Pool::of(pool).addUse(address, use);
}

bool addUse(DevicePool& pool, Address address, StreamRef stream, bool untilFreed)
{
    auto const device = pool.getDevice();
    bool const isDefaultStream
        = stream.getDevice() < 0 && (isLegacyStream(stream.get()) || stream.get() == CU_STREAM_PER_THREAD);
    auto const timeline = device < 0 ? Timeline{} : Timeline{stream, isDefaultStream ? ensureContext() : device};
    bool const isOpenEnded = untilFreed && !timeline.is(Timeline::Kind::kCAPTURE);
    return addUse(pool, address, {isOpenEnded ? timeline.markLater() : timeline.mark(), timeline.getKey(), untilFreed});
}

bool extendUse(DevicePool& pool, Address address, StreamState const& stream)
{
    return Pool::of(pool).extendUse(address, stream);
}

void setSubdivided(DevicePool& pool, Address block, bool isSubdivided)
{
    auto const locked = Pool::of(pool).lock("setSubdivided");
    if (isSubdivided)
    {
        locked.parts.subdividedBlocks.insert(block);
    }
    else
    {
        locked.parts.subdividedBlocks.erase(block);
    }
}

Census takeCensus(DevicePool& pool)
{
    return takeCensus(Pool::of(pool).lock("getStats").parts);
}

std::vector<Extent> listExtents(DevicePool& pool)
{
    return listExtents(Pool::of(pool).lock("listExtents").parts);
}

std::vector<MappedPage> listPages(DevicePool& pool, Range range)
{
    return listPages(Pool::of(pool).lock("listPages").parts, range);
}

} // namespace tensorhold::detail::pool
