#include "interop/framework/allocatorState.h"

#include "core/forkSafeMutex.h"
#include "core/sizeMath.h"
#include "memory/residency/awakeScope.h"
#include "memory/runtime/checker.h"
#include "tensorhold/memory/sleep.h"

namespace tensorhold::detail::framework
{
namespace
{

pool::FrameworkNote noteOf(NotedStreams::Entry const& entry, std::size_t requested) noexcept
{
    return pool::FrameworkNote::of(
        entry.number, static_cast<std::uint16_t>(roundUp(requested, GpuAllocator::kRounding) - requested));
}

} // namespace

AllocatorState::AllocatorState(GpuAllocator::CurrentStream currentStream, GpuAllocator::PoolOfDevice poolOfDevice)
    : mCurrentStream{std::move(currentStream)}
    , mPoolOfDevice{std::move(poolOfDevice)}
{
}

std::vector<std::shared_ptr<AllocatorState>> AllocatorState::listAll(std::shared_ptr<AllocatorState> const& added)
{
    static auto& known = *new std::vector<std::weak_ptr<AllocatorState>>;
    std::vector<std::shared_ptr<AllocatorState>> all;
    std::scoped_lock const guard{forkSafeMutex<AllocatorState>()};
    known.emplace_back(added);
    std::ranges::transform(known, std::back_inserter(all), [](auto const& each) { return each.lock(); });
    std::erase(all, nullptr);
    known.assign(all.begin(), all.end());
    return all;
}

Device& AllocatorState::deviceAt(int index)
{
    if (auto const known = devices.find(index); known != devices.end())
    {
        return *known->second;
    }
    std::unique_ptr<Device> added{new Device{mPoolOfDevice(index)}};
    auto& device = *(devices[index] = std::move(added));
    // What an earlier allocator did with the pool is none of this one's.
    device.counted = pool::getFrameworkCounts(device.pool);
    if (static_cast<std::size_t>(index) < kMostQuickDevices)
    {
        *std::ranges::find(mByAge, nullptr, [](auto const& each) { return each.load(); }) = &device;
        mByIndex[index] = &device;
    }
    return device;
}

Device* AllocatorState::findDeviceQuickly(int index) const noexcept
{
    return static_cast<std::size_t>(index) < kMostQuickDevices ? mByIndex[index].load(std::memory_order_acquire)
                                                               : nullptr;
}

void* AllocatorState::allocateIfHit(std::size_t bytes, Stream stream)
{
    auto* const device = findDeviceQuickly(stream.device);
    auto const* const entry = device != nullptr && bytes <= pool::kLargestBlock && !device->privatePools.hasRoutes()
        ? device->notedStreams.find(stream.handle)
        : nullptr;
    auto const size = roundUp(bytes, GpuAllocator::kRounding);
    bool const needsArena = Device::needsStreamsArena(size);
    if (entry == nullptr || (needsArena && !entry->hasArena.load(std::memory_order_acquire))) [[unlikely]]
    {
        return nullptr;
    }
    auto const arena = needsArena ? entry->arena.load(std::memory_order_relaxed) : ArenaId::kDEFAULT;
    return toPointer(
        pool::allocateIfHit(device->pool, size, device->notedStreams.refOf(*entry), arena, noteOf(*entry, bytes)));
}

bool AllocatorState::freeIfHit(void* address)
{
    for (auto const* next = mByAge.data(); auto* const device = next->load(std::memory_order_acquire); ++next)
    {
        if (pool::freeIfHit(device->pool, toAddress(address), device->notedStreams.listRefs()))
        {
            return true;
        }
    }
    return false;
}

Allocation AllocatorState::allocate(std::size_t bytes, Stream stream, std::shared_ptr<void> context)
{
    Allocation request{nullptr, roundUp(bytes, GpuAllocator::kRounding), bytes, stream, {}, std::move(context)};
    if (bytes > pool::kLargestBlock) [[unlikely]]
    {
        auto const guard = lock("allocate");
        ++deviceAt(stream.device).stats.failures;
        fail<OutOfMemory>("allocate: no GPU has {} bytes", bytes);
    }
    try
    {
        request.address = request.context ? nullptr : allocateIfHit(bytes, stream);
        return request.address != nullptr ? request : allocateWithLock(request);
    }
    catch (OutOfMemory const&)
    {
        // The exception's message would be out of date after the next try.
    }
    return allocateWhenShort(request);
}

Allocation AllocatorState::allocateAt(void* address, std::size_t bytes, Stream stream, std::shared_ptr<void> context)
{
    constexpr std::size_t kAlignment = 256;
    auto const begin = toAddress(address);
    Range const wanted{begin, begin + roundUp(std::min(bytes, pool::kLargestBlock), GpuAllocator::kRounding)};
    if (bytes > pool::kLargestBlock || wanted.end <= begin || begin % kAlignment != 0)
    {
        fail("allocateAt: no block has {} bytes at {}; blocks are aligned to {}", bytes, address, kAlignment);
    }
    auto guard = lock("allocateAt");
    auto& device = deviceAt(stream.device);
    auto const findFree = [&]
    {
        auto* const routed = device.privatePools.findRouted(stream.handle);
        if (routed == nullptr)
        {
            fail("allocateAt: only a private pool keeps its free addresses. Allocate {} from one, and ask for it again "
                 "within that pool's use_mem_pool or capture",
                address);
        }
        routed->collect();
        if (!routed->isFree(wanted) || routed->heapAt(begin).stream.handle != stream.handle)
        {
            fail("allocateAt: the {} bytes at {} are not free for this stream in the private pool ({}, {})", bytes,
                address, routed->getId().first, routed->getId().second);
        }
        return routed;
    };
    auto* target = findFree();
    if (auto const tag = target->heapAt(begin).tag; tag != 0 && isAnyTagAsleep())
    {
        unlocked(guard, [tag] { requireTagAwake("allocateAt", tag); });
        target = findFree();
    }
    target->takeExactly(wanted);
    return table.add({nullptr, 0, bytes, stream, {}, std::move(context)}, wanted, device.pool, target).allocation;
}

Allocation AllocatorState::allocateWithLock(Allocation const& request)
{
    auto guard = lock("allocate");
    auto const stream = request.stream;
    auto& device = deviceAt(stream.device);
    auto* routed = device.privatePools.findRouted(stream.handle);
    if (TagId const tag = routed != nullptr ? findSleepableTag(*routed) : 0; tag != 0 && isAnyTagAsleep())
    {
        unlocked(guard, [tag] { requireTagAwake("allocate", tag); });
        routed = device.privatePools.findRouted(stream.handle);
    }
    if (routed != nullptr)
    {
        auto const tag = findSleepableTag(*routed);
        routed->collect();
        auto addresses = routed->take(request.size, stream.handle, tag);
        while (addresses.empty())
        {
            // The device's pool must know of a capture, or its fence on the whole device could ruin it.
            if (detail::stateOf(streams.of(stream)) == nullptr)
            {
                static_cast<void>(GraphLifetime::of(stream.handle));
            }
            device.grow(guard, *routed, request.size, stream, tag);
            addresses = routed->take(request.size, stream.handle, tag);
        }
        return table.add(request, addresses, device.pool, routed).allocation;
    }

    auto const ref = streams.of(stream);
    auto const arena = device.chooseArena(request);
    // The checking mode adds a guard to the block, whose record then no longer has the allocation's size.
    bool const needsRecord = request.context || !Streams::isLasting(ref) || Checker::get() != nullptr;
    if (auto* const entry = needsRecord ? nullptr : device.notedStreams.findOrAdd(stream, ref))
    {
        if (Device::needsStreamsArena(request.size))
        {
            entry->arena = arena;
            entry->hasArena = true;
        }
        guard.unlock();
        auto const address
            = pool::allocateForFramework(device.pool, request.size, ref, arena, noteOf(*entry, request.requested));
        return {toPointer(address), request.size, request.requested, stream};
    }

    std::unique_ptr<Timeline const> timeline;
    auto const address = unlocked(guard,
        [&]
        {
            if (Streams::isLasting(ref))
            {
                return pool::allocateForFramework(device.pool, request.size, ref, arena);
            }
            timeline = std::make_unique<Timeline>(ref, stream.device, UsedBy::kANY_STREAM);
            return pool::allocateForFramework(device.pool, request.size, *timeline, arena);
        });
    auto& record = table.add(request, {address, address + request.size}, device.pool, nullptr);
    record.timeline = std::move(timeline);
    return record.allocation;
}

// Pressure::retryIfShort would neither borrow first, nor count the retry, nor retry for a private pool's own pending
// memory.
Allocation AllocatorState::allocateWhenShort(Allocation const& request)
{
    auto const borrowOrCount = [&](std::int64_t GpuStats::*counter)
    {
        auto const guard = lock("allocate");
        auto& device = deviceAt(request.stream.device);
        auto borrowed = borrow(device, request);
        device.stats.*counter += borrowed ? 0 : 1;
        return borrowed;
    };
    if (auto const borrowed = borrowOrCount(&GpuStats::retries))
    {
        return *borrowed;
    }
    Pressure::makeRoom(shortageOn(request.stream.device));
    try
    {
        return Pressure::retryAtCostOfWeights(
            shortageOn(request.stream.device, request.size), [&] { return allocateWithLock(request); });
    }
    catch (OutOfMemory const&)
    {
        if (auto const borrowed = borrowOrCount(&GpuStats::failures))
        {
            return *borrowed;
        }
        throw;
    }
}

std::optional<Allocation> AllocatorState::borrow(Device& device, Allocation const& request)
{
    std::optional<Allocation> borrowed;
    // Borrowed memory would escape its tag's limit and sleep.
    if (currentTagLabel().tag == 0 && device.privatePools.findRouted(request.stream.handle) == nullptr)
    {
        device.privatePools.forEach(
            [&](PrivatePool& lender)
            {
                if (borrowed || !lender.isLending)
                {
                    return;
                }
                lender.collect();
                if (auto const addresses = lender.take(request.size, request.stream.handle); !addresses.empty())
                {
                    borrowed = table.add(request, addresses, device.pool, &lender).allocation;
                }
            });
    }
    return borrowed;
}

Allocation AllocatorState::free(void* address)
{
    if (isDriverInherited())
    {
        return {};
    }
    for (auto const* next = mByAge.data(); auto* const device = next->load(std::memory_order_acquire); ++next)
    {
        auto const block = pool::findNotedQuickly(device->pool, toAddress(address));
        if (auto const* const entry = block.bytes != 0 ? device->notedStreams.at(block.note.getStream()) : nullptr)
        {
            if (!freeIfHit(address))
            {
                pool::freeForFramework(device->pool, toAddress(address), device->notedStreams.refOf(*entry));
            }
            return device->notedStreams.describe(toAddress(address), block);
        }
    }
    return freeWithLock(address);
}

Allocation AllocatorState::freeWithLock(void* address)
{
    Lock guard{mutex};
    auto record = table.extract(address);
    auto allocation = record ? std::move(record->allocation) : findNoted(address);
    if (address == nullptr || allocation.address != address)
    {
        fail("free: no live block is at {}; it was freed already, or allocated elsewhere", address);
    }
    if (record && record->pool != nullptr)
    {
        record->pool->give(rangeOf(allocation));
        return allocation;
    }

    auto const stream = allocation.stream;
    auto& pool = deviceAt(stream.device).pool;
    auto const ref = streams.of(stream);
    auto const* const timeline = record ? record->timeline.get() : nullptr;
    guard.unlock();
    // A stream that may be gone must not be named to the driver. The current one is alive.
    if (timeline == nullptr || (mCurrentStream(stream.device).handle == ref.get() && !isSurelyNotCapturing(ref.get())))
    {
        pool::freeForFramework(pool, toAddress(address), ref);
    }
    else if (timeline->is(Timeline::Kind::kCAPTURE))
    {
        freeAfterDevice(pool, toAddress(address));
    }
    else
    {
        pool::freeForFramework(pool, toAddress(address), *timeline);
    }
    return allocation;
}

Allocation AllocatorState::findNoted(void const* address)
{
    for (auto const& [index, device] : devices)
    {
        auto const [begin, block] = pool::findNoted(device->pool, toAddress(address));
        if (auto allocation = device->notedStreams.describe(begin, block); allocation.address != nullptr)
        {
            return allocation;
        }
    }
    return {};
}

bool AllocatorState::makeRoom(Shortage const& shortage)
{
    bool hasReleased = false;
    Lock guard{mutex};
    for (auto const& [index, device] : devices)
    {
        if (shortage.device < 0 || shortage.device == index)
        {
            auto const bytes = device->releaseUnused(guard);
            hasReleased |= bytes.toPool + bytes.toSources != 0;
        }
    }
    return hasReleased;
}

} // namespace tensorhold::detail::framework
