#include "memory/pool/access.h"

#include "device/context.h"
#include "memory/pool/inventory.h"
#include "memory/pool/pool.h"

namespace tensorhold::detail::pool
{

bool canMap(DevicePool& pool) noexcept
{
    return Pool::of(pool).canMap();
}

Address allocateForFramework(DevicePool& pool, std::size_t bytes, StreamRef stream, ArenaId arena)
{
    return Pool::of(pool).allocate(bytes, stream, arena, UsedBy::kANY_STREAM);
}

Address allocateForFramework(DevicePool& pool, std::size_t bytes, Timeline const& timeline, ArenaId arena)
{
    return Pool::of(pool).allocate(bytes, timeline, arena);
}

void freeForFramework(DevicePool& pool, Address block, StreamRef stream)
{
    Pool::of(pool).free(block, stream, UsedBy::kANY_STREAM);
}

void freeForFramework(DevicePool& pool, Address block, Timeline const& timeline)
{
    Pool::of(pool).free(block, timeline);
}

void fenceFreedMemory(DevicePool& pool)
{
    auto const locked = Pool::of(pool).lock("synchronize");
    DeviceFences deviceFences;
    locked.trimmer.poll(nullptr, deviceFences);
    static_cast<void>(locked.parts.held.listFences(deviceFences));
    locked.parts.pages.pollAliases(deviceFences);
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
