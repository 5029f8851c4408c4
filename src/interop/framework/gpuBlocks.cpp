// Handing out blocks, and taking them back.

#include "core/fail.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "interop/framework/gpuState.h"
#include "memory/runtime/pressure.h"
#include "memory/runtime/tagTable.h"
#include "tensorhold/interop/handover.h"

#include <algorithm>
#include <set>

namespace tensorhold::detail::framework
{
namespace
{

//! A program need not tell the framework that a block is read on another stream, if it makes the block's own stream
//! wait before that reuses it. So nothing else may have a freed block until the whole device has finished the work
//! before.
constexpr auto kUsedBy = UsedBy::kANY_STREAM;

//! A program may make external streams without end. Those beyond this many share the first stream's arena.
constexpr std::size_t kMostStreamArenas = 128;

struct Instances
{
    std::mutex mutex;
    std::set<GpuAllocator*> all;
};

Instances& instances()
{
    static auto& instance = *new Instances;
    return instance;
}

void count(GpuStats& stats, Block const& block, std::int64_t sign) noexcept
{
    for (auto const kind : {0, 1 + pool::classOf(block.requested)})
    {
        stats.blocks[kind].change(sign);
        stats.allocatedBytes[kind].change(sign * static_cast<std::int64_t>(block.size));
        stats.requestedBytes[kind].change(sign * static_cast<std::int64_t>(block.requested));
    }
}

} // namespace

GpuAllocator::GpuAllocator(CurrentStream currentStream, PoolOfDevice poolOfDevice)
    : mState{new State{std::move(currentStream), std::move(poolOfDevice)}}
{
    std::scoped_lock const guard{instances().mutex};
    instances().all.insert(this);
}

GpuAllocator::~GpuAllocator()
{
    std::scoped_lock const guard{instances().mutex};
    instances().all.erase(this);
}

GpuAllocator::State::Lock GpuAllocator::State::lock(char const* operation)
{
    refuseIfInherited(operation);
    return Lock{mutex};
}

GpuAllocator::State::Device& GpuAllocator::State::deviceAt(int index)
{
    if (auto const known = devices.find(index); known != devices.end())
    {
        return known->second;
    }
    watchForks();
    return devices.try_emplace(index, index, poolOfDevice(index)).first->second;
}

GpuAllocator::State::Records::iterator GpuAllocator::State::recordContaining(void const* address)
{
    auto const exact = records.find(address);
    return exact != records.end()
        ? exact
        : std::ranges::find_if(
            records, [address](auto const& entry) { return rangeOf(entry.second.block).contains(toAddress(address)); });
}

GpuAllocator::State::Record& GpuAllocator::State::add(
    Device& device, PrivatePool* pool, Range addresses, Block const& request)
{
    auto* const address = toPointer(addresses.begin);
    Records::iterator entry;
    if (spareNodes.empty())
    {
        entry = records.try_emplace(address).first;
    }
    else
    {
        spareNodes.back().key() = address;
        entry = records.insert(std::move(spareNodes.back())).position;
        spareNodes.pop_back();
    }
    auto& record = entry->second;
    record.block = request;
    record.block.address = address;
    record.block.size = addresses.size();
    record.block.pool = pool != nullptr ? pool->id : PoolId{};
    record.device = &device;
    record.pool = pool;
    count(device.stats, record.block, 1);
    return record;
}

GpuAllocator::State::Record& GpuAllocator::State::remove(Records::iterator record)
{
    auto& removed = spareNodes.emplace_back(records.extract(record)).mapped();
    count(removed.device->stats, removed.block, -1);
    return removed;
}

ArenaId GpuAllocator::State::chooseArena(Device& device, Block const& request)
{
    // A sleepable tag has an arena of its own, which the pool puts in place of the default one.
    if (pool::classOf(request.size) == pool::kSMALL || isUnderSleepableTag())
    {
        return ArenaId::kDEFAULT;
    }
    auto& arenas = device.streamArenas;
    if (auto const found = arenas.find(request.stream.handle); found != arenas.end())
    {
        return found->second;
    }
    if (arenas.size() == kMostStreamArenas || !pool::canMap(device.pool))
    {
        return ArenaId::kDEFAULT;
    }
    auto const arena = arenas.empty() ? ArenaId::kDEFAULT : device.pool.createArena();
    return arenas[request.stream.handle] = arena;
}

Block GpuAllocator::State::tryAllocate(Lock& guard, Device& device, Block const& request)
{
    auto const stream = request.stream;
    auto const route = std::find_if(
        device.routes.rbegin(), device.routes.rend(), [&](Route const& each) { return each.filter(stream.handle); });
    if (route != device.routes.rend())
    {
        auto& pool = *route->pool;
        pool.collect();
        auto addresses = pool.take(request.size, stream.handle);
        while (addresses.empty())
        {
            grow(guard, device, pool, request.size, stream);
            addresses = pool.take(request.size, stream.handle);
        }
        return add(device, &pool, addresses, request).block;
    }

    auto const ref = streams.of(stream);
    auto const arena = chooseArena(device, request);
    Address address{};
    std::unique_ptr<Timeline const> timeline;
    {
        Unlocked const unlocked{guard};
        if (Streams::isLasting(ref))
        {
            address = pool::allocateForFramework(device.pool, request.size, ref, arena);
        }
        else
        {
            timeline = std::make_unique<Timeline>(ref, device.index, kUsedBy);
            address = pool::allocateForFramework(device.pool, request.size, *timeline, arena);
        }
    }
    auto& record = add(device, nullptr, {address, address + request.size}, request);
    record.timeline = std::move(timeline);
    return record.block;
}

std::optional<Block> GpuAllocator::State::borrow(Device& device, Block const& request)
{
    // A borrowed block would escape its tag's limit and sleep.
    if (currentTagLabel().tag != 0
        || std::ranges::any_of(device.routes, [&](Route const& route) { return route.filter(request.stream.handle); }))
    {
        return std::nullopt;
    }
    for (auto& [id, pool] : device.privatePools)
    {
        pool.collect();
        if (auto const addresses = pool.isLending ? pool.take(request.size, request.stream.handle) : Range{};
            !addresses.empty())
        {
            return add(device, &pool, addresses, request).block;
        }
    }
    return std::nullopt;
}

Block GpuAllocator::allocate(std::size_t bytes, Stream stream, std::shared_ptr<void> context)
{
    auto& state = *mState;
    auto guard = state.lock("allocate");
    auto& device = state.deviceAt(stream.device);
    if (bytes > pool::kLargestBlock)
    {
        ++device.stats.failures;
        fail<OutOfMemory>("allocate: no GPU has {} bytes", bytes);
    }
    Block const request{nullptr, roundUp(bytes, kRounding), bytes, stream, {}, std::move(context)};
    for (bool isRetry = false;; isRetry = true)
    {
        try
        {
            return state.tryAllocate(guard, device, request);
        }
        catch (OutOfMemory const&)
        {
            if (auto const block = state.borrow(device, request))
            {
                return *block;
            }
            ++(isRetry ? device.stats.failures : device.stats.retries);
            if (isRetry)
            {
                throw;
            }
        }
        state.relieve(guard, device);
    }
}

void GpuAllocator::State::relieve(Lock& guard, Device& device)
{
    {
        Unlocked const unlocked{guard};
        Pressure::makeRoom(shortageOn(device.index));
        releaseKept(true);
    }
    awaitPending(guard, device);
    releaseUnused(guard, device);
}

void GpuAllocator::relieveAll(int device)
{
    releaseKept(true);
    std::unique_lock instancesGuard{instances().mutex};
    auto const all = instances().all;
    instancesGuard.unlock();
    for (auto* const allocator : all)
    {
        auto& state = *allocator->mState;
        auto guard = state.lock("allocate");
        state.relieve(guard, state.deviceAt(device));
    }
}

Block GpuAllocator::free(void* address)
{
    if (isInherited())
    {
        return {};
    }
    auto& state = *mState;
    State::Lock guard{state.mutex};
    auto const found = state.records.find(address);
    if (found == state.records.end())
    {
        fail("free: no live block is at {}; it was freed already, or allocated elsewhere", address);
    }
    auto& record = state.remove(found);
    auto block = std::move(record.block);
    auto& device = *record.device;
    if (record.pool != nullptr)
    {
        record.pool->give(rangeOf(block));
        return block;
    }

    auto const timeline = std::move(record.timeline);
    auto const ref = state.streams.of(block.stream);
    guard.unlock();
    // A stream that may be gone must not be named to the driver. The current one is alive.
    if (!timeline || (state.currentStream(device.index).handle == ref.get() && !isSurelyNotCapturing(ref.get())))
    {
        pool::freeForFramework(device.pool, toAddress(address), ref);
    }
    else if (timeline->is(Timeline::Kind::kCAPTURE))
    {
        State::freeAfterDevice(device, toAddress(address));
    }
    else
    {
        pool::freeForFramework(device.pool, toAddress(address), *timeline);
    }
    return block;
}

std::optional<Block> GpuAllocator::find(void const* address) const
{
    auto const guard = mState->lock("find");
    auto const found = mState->recordContaining(address);
    return found != mState->records.end() ? std::optional{found->second.block} : std::nullopt;
}

bool GpuAllocator::recordStream(void const* address, Stream stream)
{
    auto const guard = mState->lock("record_stream");
    auto const found = mState->records.find(address);
    if (found == mState->records.end())
    {
        return false;
    }
    auto& record = found->second;
    if (stream.handle == record.block.stream.handle && stream.device == record.block.stream.device)
    {
        return true;
    }
    auto const ref = mState->streams.of(stream);
    if (record.pool == nullptr)
    {
        record.device->pool.recordStream(address, ref);
        return true;
    }
    // A capturing stream gives no fence, so the block waits for the end of the capture. It need not wait for that of
    // the graph, since the graphs of one pool run one after another.
    Timeline const timeline{ref, stream.device};
    auto end = timeline.markLater();
    // Not the timeline's own key, which a capture shares with the uses that last as long as its graph.
    Timeline::Key const key{Timeline::Kind::kKNOWN, reinterpret_cast<std::uint64_t>(end.getUnfencedStream()),
        static_cast<std::uint64_t>(stream.device) + 1};
    logUse(address, Use{std::move(end), key, true});
    return true;
}

std::shared_ptr<void> GpuAllocator::hold(void const* address)
{
    refuseIfInherited("hold");
    std::scoped_lock const instancesGuard{instances().mutex};
    for (auto* const allocator : instances().all)
    {
        auto& state = *allocator->mState;
        std::scoped_lock const guard{state.mutex};
        if (auto const found = state.recordContaining(address);
            found != state.records.end() && found->second.pool != nullptr)
        {
            return logHold(address);
        }
    }
    auto* const pool = DevicePool::owning(address);
    return pool != nullptr ? std::make_shared<DevicePool::Hold>(pool->hold(address)) : nullptr;
}

} // namespace tensorhold::detail::framework
