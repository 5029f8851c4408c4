// Fetching memory for private pools, and giving memory back.

#include "core/fail.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "interop/framework/gpuState.h"
#include "memory/runtime/tagTable.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/interop/handover.h"

#include <algorithm>

namespace tensorhold::detail::framework
{
namespace
{

constexpr std::size_t kPieceUnit = 2 * kMiB;

// A source's segments are often registered with a network card, which is slow, so middling blocks share one.
constexpr std::size_t kLargestSharing = 10 * kMiB;
constexpr std::size_t kSharedSegment = 2 * kLargestSharing;

//! Takes memory that no queued work uses. The caller holds the device's `growth`.
Range takeIdle(DevicePool& pool, CudaStream const& quiet, std::size_t size, ArenaId arena)
{
    PurposeScope const piece{Purpose::kPIECE};
    auto const waits = pool.getStats().streamWaits;
    auto const address = toAddress(pool.allocate(size, quiet, arena));
    if (pool.getStats().streamWaits != waits)
    {
        // At the limit the pool has given out another stream's memory, and made this one wait for it.
        Fence::afterStream(quiet.get(), quiet.getDevice())->synchronize();
    }
    return {address, address + size};
}

} // namespace

void GpuAllocator::State::grow(Lock& guard, Device& device, PrivatePool& pool, std::size_t size, Stream stream)
{
    // The pool must know of a capture, or its look at the whole device could ruin it.
    if (detail::stateOf(streams.of(stream)) == nullptr)
    {
        static_cast<void>(GraphLifetime::of(stream.handle));
    }
    ++pool.growers;
    std::shared_ptr<void> const done{nullptr, [&pool](void*) { --pool.growers; }};
    pool.source ? growFromSource(guard, device, pool, size, stream) : growFromPool(guard, device, pool, size, stream);
}

void GpuAllocator::State::growFromPool(Lock& guard, Device& device, PrivatePool& pool, std::size_t size, Stream stream)
{
    auto const sizeClass = pool::classOf(size);
    bool const isIsolated = pool.isUnsplit || !pool::canMap(device.pool);
    auto arena = ArenaId::kDEFAULT;
    PrivatePool::Tip tip;
    if (sizeClass == pool::kLARGE && !isIsolated)
    {
        if (!pool.arenas.contains(stream.handle))
        {
            if (device.spareArenas.empty())
            {
                device.spareArenas.push_back(device.pool.createArena());
            }
            pool.arenas[stream.handle] = device.spareArenas.back();
            device.spareArenas.pop_back();
        }
        arena = pool.arenas[stream.handle];
        tip = pool.getTip(stream.handle, sizeClass);
    }

    Range piece;
    {
        Unlocked const unlocked{guard};
        std::scoped_lock const growing{device.growth};
        if (!device.quiet)
        {
            DeviceGuard const onDevice{device.index};
            RelaxedCapture const relaxed;
            device.quiet.emplace();
        }
        piece = takeIdle(device.pool, *device.quiet, roundUp(size - tip.freeBytes, kPieceUnit), arena);
        if (piece.begin != tip.end && piece.size() < size)
        {
            device.pool.free(toPointer(piece.begin), *device.quiet);
            piece = takeIdle(device.pool, *device.quiet, roundUp(size, kPieceUnit), arena);
        }
    }
    pool::setSubdivided(device.pool, piece.begin, true);
    pool.addPiece(piece, stream, sizeClass, isIsolated);
}

void GpuAllocator::State::growFromSource(
    Lock& guard, Device& device, PrivatePool& pool, std::size_t size, Stream stream)
{
    auto const sizeClass = pool::classOf(size);
    bool const shares = sizeClass == pool::kLARGE && size < kLargestSharing && !pool.isUnsplit;
    auto const bytes = shares ? kSharedSegment : roundUp(size, kPieceUnit);
    auto const source = pool.source;
    sample(device);
    device.sourceBytes += bytes;
    void* segment{};
    try
    {
        applyLimit(guard, device);
        if (device.limit && device.pool.getStats().reservedBytes + device.sourceBytes > *device.limit)
        {
            fail<OutOfMemory>("allocate: a segment of {} bytes would pass the limit of {} bytes", bytes, *device.limit);
        }
        Unlocked const unlocked{guard};
        DeviceGuard const onDevice{device.index};
        RelaxedCapture const relaxed;
        segment = source->allocate(bytes, stream);
        if (segment == nullptr)
        {
            device.pool.trim();
            segment = source->allocate(bytes, stream);
        }
        if (segment == nullptr)
        {
            fail<OutOfMemory>("allocate: the pool's own allocator has no room for a segment of {} bytes", bytes);
        }
    }
    catch (...)
    {
        device.sourceBytes -= bytes;
        applyLimit(guard, device);
        throw;
    }
    pool.addPiece({toAddress(segment), toAddress(segment) + bytes}, stream, sizeClass, true);
}

void GpuAllocator::State::freeAfterDevice(Device& device, Address block)
{
    pool::addUse(device.pool, block, {Milestone::ofDevice(device.index), Timeline::Key::ofDevice(device.index), true});
    device.pool.free(toPointer(block));
}

void GpuAllocator::State::dropIfEmpty(Device& device, PrivatePool& pool)
{
    if (pool.users == 0 && pool.growers == 0 && pool.getPieces().empty())
    {
        for (auto const& [stream, arena] : pool.arenas)
        {
            device.spareArenas.push_back(arena);
        }
        std::erase_if(device.routes, [&pool](Route const& route) { return route.pool == &pool; });
        device.privatePools.erase(PoolId{pool.id});
    }
}

std::size_t GpuAllocator::State::releaseUnused(Lock& guard, Device& device, PoolId only)
{
    sample(device);
    std::size_t returnedBytes = 0;
    std::vector<std::pair<std::shared_ptr<SegmentSource>, PrivatePool::Released>> segments;
    DeviceFences deviceFences;
    std::shared_ptr<Fence> idle;
    for (auto next = device.privatePools.begin(); next != device.privatePools.end();)
    {
        auto& pool = (next++)->second;
        if (pool.users != 0 || pool.growers != 0 || (only != PoolId{} && pool.id != only))
        {
            continue;
        }
        // A graph that has been destroyed may still be running, on any stream. During a capture there is no fence for
        // that, and a source's segments stay.
        if (!pool.source)
        {
            for (auto const& piece : pool.removeFreePieces())
            {
                pool::setSubdivided(device.pool, piece.addresses.begin, false);
                logFailure([&] { freeAfterDevice(device, piece.addresses.begin); });
                returnedBytes += piece.addresses.size();
            }
        }
        else if ((idle = deviceFences.of(device.index)))
        {
            for (auto const& piece : pool.removeFreePieces())
            {
                segments.emplace_back(pool.source, piece);
                device.sourceBytes -= piece.addresses.size();
            }
        }
        dropIfEmpty(device, pool);
    }
    if (segments.empty())
    {
        return returnedBytes;
    }
    {
        Unlocked const unlocked{guard};
        idle->synchronize();
        DeviceGuard const onDevice{device.index};
        for (auto const& [source, piece] : segments)
        {
            source->free(toPointer(piece.addresses.begin), piece.addresses.size(), piece.stream);
        }
        segments.clear();
    }
    applyLimit(guard, device);
    return returnedBytes;
}

void GpuAllocator::State::applyLimit(Lock& guard, Device& device)
{
    if (device.limit)
    {
        auto const bytes = std::min(device.ownLimit, subtractOrZero(*device.limit, device.sourceBytes));
        Unlocked const unlocked{guard};
        device.pool.setLimit(bytes);
    }
}

void GpuAllocator::trim(PoolId pool)
{
    // A pool's destructor calls this, also in a forked child.
    if (isInherited())
    {
        return;
    }
    if (pool == PoolId{})
    {
        releaseKept(true);
    }
    auto& state = *mState;
    State::Lock guard{state.mutex};
    for (auto& [index, device] : state.devices)
    {
        State::awaitPending(guard, device);
        auto const returned = state.releaseUnused(guard, device, pool);
        // For one pool, only as much as it has returned: the ordinary memory's idle pages are still wanted.
        {
            Unlocked const unlocked{guard};
            device.pool.trim(pool == PoolId{} ? 0 : subtractOrZero(device.pool.getStats().reservedBytes, returned));
        }
        State::sample(device);
    }
}

void GpuAllocator::setLimit(int device, std::optional<std::size_t> bytes)
{
    auto guard = mState->lock("set_per_process_memory_fraction");
    auto& state = mState->deviceAt(device);
    State::sample(state);
    if (!state.limit)
    {
        state.ownLimit = state.pool.getLimit();
    }
    state.limit = bytes.value_or(PoolOptions::kNoLimit);
    State::applyLimit(guard, state);
    state.limit = bytes;
}

std::size_t GpuAllocator::getRoom(int device, std::size_t freeOnDevice)
{
    auto const guard = mState->lock("cacheInfo");
    auto const& pool = mState->deviceAt(device).pool;
    auto const stats = pool.getStats();
    return subtractOrZero(
        std::min(stats.reservedBytes + freeOnDevice, pool.getLimit()), stats.usedBytes + stats.heldBytes);
}

} // namespace tensorhold::detail::framework
