#include "memory/pool/pool.h"

#include "core/environment.h"
#include "core/fail.h"
#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "device/steadyCaptures.h"
#include "lifetime/useLog.h"
#include "memory/pool/inventory.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/byteSize.h"

namespace tensorhold::detail::pool
{
namespace
{

int deviceOf(PoolOptions const& options)
{
    if (options.pages == PageKind::kHOST)
    {
        return -1;
    }
    if (options.pages != PageKind::kGPU)
    {
        fail("DevicePool: {} is no PageKind", static_cast<int>(options.pages));
    }
    return options.device ? *options.device : ensureContext();
}

std::unique_ptr<PageSource> makePageSource(PoolOptions const& options)
{
    return options.pages == PageKind::kHOST ? PageSource::forHost() : PageSource::forDevice(deviceOf(options));
}

} // namespace

Pool::Pool(PoolOptions const& options)
    : mParts{deviceOf(options), makePageSource(options),
        options.limit ? *options.limit : environment::kLimit.read().value_or(PoolOptions::kNoLimit)}
{
    if (getDevice() >= 0)
    {
        mLegacyStream = &legacyStreamState(getDevice());
    }
    pauseHitsIfWatched();
}

Pool::~Pool()
{
    if (getDevice() >= 0 && isDriverClosed())
    {
        return;
    }
    logFailure(
        [this]
        {
            // Unlike a trim, this also unmaps what was freed and is now live again, or kept for a graph.
            DeviceFences deviceFences;
            Fences fences;
            bool lacksFence = false;
            for (auto* const lane : mParts.freeSpace.getLanes().listAll())
            {
                lane->listFences(deviceFences, fences);
                lacksFence |= lane->lacksDeviceFence();
            }
            mParts.freeSpace.getLanes().getForgottenWork().listFences(deviceFences, fences);
            mParts.held.getFreed().forEach(
                [&](auto const& entry) { UseSet{entry.uses}.listFences(deviceFences, fences); });
            std::ranges::for_each(fences, &Fence::synchronize);
            if (lacksFence)
            {
                Fence::awaitDevice(getDevice());
            }
        });
    mParts.pages.releaseAll();
}

Pool::Locked Pool::lock(char const* operation)
{
    if (isInherited())
    {
        failForked(formatText("DevicePool::{}", operation));
    }
    return {mParts, mTrimmer, mReclaimer, mBlocks, std::unique_lock{mLock}};
}

void Pool::pauseHitsIfWatched()
{
    if (!mParts.observer && mChecker == nullptr)
    {
        mWatchersPause.reset();
    }
    else if (!mWatchersPause)
    {
        mWatchersPause.emplace(mParts.freeSpace.getLanes());
    }
}

// Any trouble is left for the slow path to report.
[[gnu::always_inline]] inline bool Pool::identify(StreamRef const& stream, Timeline::Key& key) const noexcept
{
    if (isInherited() || getDevice() < 0)
    {
        return !isInherited();
    }
    if (auto const* const state = detail::stateOf(stream))
    {
        key = Timeline::Key::of(*state);
        return isSurelyNotCapturing(stream.get());
    }
    if (isLegacyStream(stream.get()))
    {
        key = Timeline::Key::of(*mLegacyStream);
        return stream.getDevice() < 0 || stream.getDevice() == getDevice();
    }
    key.kind = Timeline::Kind::kFOREIGN;
    return stream.get() != CU_STREAM_PER_THREAD && findStreamId(stream.get(), key.id);
}

Timeline Pool::timelineOf(StreamRef stream, UsedBy usedBy) const
{
    return getDevice() < 0 ? Timeline{} : Timeline{stream, getDevice(), usedBy};
}

void Pool::tend(Upkeep upkeep, Timeline const& timeline, ArenaId arena)
{
    if (timeline.is(Timeline::Kind::kCAPTURE) || !mLock.tryLock())
    {
        return;
    }
    std::scoped_lock const guard{std::adopt_lock, mLock};
    auto& lanes = mParts.freeSpace.getLanes();
    if (auto* const group = lanes.findGroup(timeline); group != nullptr && group->find(arena) != nullptr)
    {
        (mBlocks.*upkeep)(lanes.findOrAdd(timeline, arena));
    }
}

[[gnu::noinline]] void Pool::tend(Upkeep upkeep, StreamRef stream, UsedBy usedBy, ArenaId arena)
{
    tend(upkeep, timelineOf(stream, usedBy), arena);
}

[[gnu::always_inline]] inline Address Pool::tryAllocate(
    std::size_t bytes, StreamRef const& stream, ArenaId arena, UsedBy usedBy, FrameworkNote note)
{
    Timeline::Key key;
    if (!identify(stream, key)) [[unlikely]]
    {
        return 0;
    }
    auto const hit = mHits.allocate({key, usedBy}, bytes, arena, note);
    if (hit.needsUpkeep) [[unlikely]]
    {
        // The block is live by now, so an error must not lose it.
        logFailure([=, this] { tend(&LiveBlocks::tendAtAllocation, stream, usedBy, hit.arena); });
    }
    return hit.address;
}

Address Pool::allocate(std::size_t bytes, StreamRef const& stream, ArenaId arena)
{
    auto const address = tryAllocate(bytes, stream, arena, UsedBy::kOWN_STREAM, {});
    return address != 0 || bytes == 0 ? address : allocateSlowly(bytes, stream, arena);
}

[[gnu::noinline]] Address Pool::allocateSlowly(
    std::size_t bytes, StreamRef stream, ArenaId arena, UsedBy usedBy, std::size_t alignment)
{
    return Pressure::retryIfShort(shortageOn(getDevice(), bytes, this),
        [&] { return allocate(bytes, timelineOf(stream, usedBy), arena, {}, alignment); });
}

StreamRef Pool::getQuietStream()
{
    // The allocation that follows needs no stream on the host, and is refused in a forked child.
    if (getDevice() < 0 || isInherited())
    {
        return {};
    }
    std::scoped_lock const guard{mQuietStreamMutex};
    if (!mQuietStream)
    {
        DeviceGuard const onDevice{getDevice()};
        RelaxedCapture const relaxed;
        mQuietStream.emplace();
    }
    return *mQuietStream;
}

Address Pool::allocateIfHit(std::size_t bytes, StreamRef const& stream, ArenaId arena, FrameworkNote note)
{
    return tryAllocate(bytes, stream, arena, UsedBy::kANY_STREAM, note);
}

Address Pool::allocateForFramework(std::size_t bytes, StreamRef stream, ArenaId arena, FrameworkNote note)
{
    return allocate(bytes, timelineOf(stream, UsedBy::kANY_STREAM), arena, note);
}

Address Pool::allocateIfHit(std::size_t bytes, Timeline const& timeline, ArenaId arena, FrameworkNote note)
{
    auto const hit = isInherited() ? Hits::Result{} : mHits.allocate(timeline.getLaneKey(), bytes, arena, note);
    if (hit.needsUpkeep)
    {
        logFailure([&] { tend(&LiveBlocks::tendAtAllocation, timeline, hit.arena); });
    }
    return hit.address;
}

Address Pool::allocate(
    std::size_t bytes, Timeline const& timeline, ArenaId arena, FrameworkNote note, std::size_t alignment)
{
    if (auto const hit = alignment == kBlockAlignment ? allocateIfHit(bytes, timeline, arena, note) : 0)
    {
        return hit;
    }
    auto const allocateBlock = [&](std::size_t blockBytes)
    {
        return retry("allocate",
            [&](Locked const& /*locked*/, HostWait& wait)
            { return mBlocks.allocate(blockBytes, alignment, timeline, arena, note, wait); });
    };
    // A capture would get a node for the guard, and another allocator's pieces have to follow each other.
    if (mChecker == nullptr || timeline.is(Timeline::Kind::kCAPTURE) || gLabel.purpose == Purpose::kPIECE
        || bytes > kLargestBlock)
    {
        return allocateBlock(bytes);
    }
    auto const address = allocateBlock(bytes + Checker::kGuardBytes);
    GuardedBlock const guarded{toPointer(address), bytes, getDevice(), currentTagLabel().tag, this};
    logFailure([&] { mChecker->guard(guarded, timeline.getStream()); });
    return address;
}

[[gnu::always_inline]] inline bool Pool::tryFree(
    Region& region, Address address, StreamRef const& stream, UsedBy usedBy)
{
    Timeline::Key key;
    if (!identify(stream, key)) [[unlikely]]
    {
        return false;
    }
    auto const hit = mHits.free({key, usedBy}, region, address);
    if (hit.needsUpkeep) [[unlikely]]
    {
        tend(&LiveBlocks::tendAfterFree, stream, usedBy, hit.arena);
    }
    return hit.address != 0;
}

void Pool::free(Address address, StreamRef const& stream)
{
    auto* const region = mHits.prepareFree(address);
    if (region == nullptr || !tryFree(*region, address, stream, UsedBy::kOWN_STREAM)) [[unlikely]]
    {
        freeSlowly(address, stream, UsedBy::kOWN_STREAM);
    }
}

bool Pool::freeIfHit(Address address, std::span<StreamRef const> streams)
{
    auto* const region = mParts.pages.findRegionQuickly(address);
    auto const number = region != nullptr ? region->blocks.peekNote(address).getStream() : 0U;
    return number != 0 && number <= streams.size()
        && tryFree(*region, address, streams[number - 1], UsedBy::kANY_STREAM);
}

void Pool::freeForFramework(Address address, StreamRef stream)
{
    auto* const region = mHits.prepareFree(address);
    if (region == nullptr || !tryFree(*region, address, stream, UsedBy::kANY_STREAM))
    {
        freeSlowly(address, stream, UsedBy::kANY_STREAM);
    }
}

[[gnu::noinline]] void Pool::freeSlowly(Address address, StreamRef stream, UsedBy usedBy)
{
    if (address == 0 || isInherited())
    {
        return;
    }
    // The caller is often a destructor that cannot try again, so the block is freed whatever the driver says.
    auto const device = stream.getDevice() >= 0 ? stream.getDevice() : getDevice();
    std::optional<Timeline> timeline;
    try
    {
        if (getDevice() < 0)
        {
            timeline.emplace();
        }
        else if (!isDriverClosed())
        {
            timeline.emplace(stream, getDevice(), usedBy);
        }
    }
    catch (Error const&)
    {
        freeChecked(address, nullptr, device);
        throw;
    }
    if (timeline)
    {
        free(address, *timeline);
    }
    else
    {
        freeChecked(address, nullptr, device);
    }
}

void Pool::free(Address address, Timeline const& timeline)
{
    bool const isClosed = getDevice() >= 0 && isDriverClosed();
    auto* const region = isClosed ? nullptr : mHits.prepareFree(address);
    auto const hit = region != nullptr ? mHits.free(timeline.getLaneKey(), *region, address) : Hits::Result{};
    if (hit.needsUpkeep)
    {
        tend(&LiveBlocks::tendAfterFree, timeline, hit.arena);
    }
    if (hit.address == 0)
    {
        freeChecked(address, isClosed ? nullptr : &timeline, timeline.getDevice());
    }
}

void Pool::freeChecked(Address address, Timeline const* timeline, int device)
{
    auto const guarded
        = mChecker != nullptr && owns(address) ? mChecker->takeGuarded(toPointer(address)) : std::nullopt;
    if (!guarded || (getDevice() >= 0 && (isDriverClosed() || tagOf(guarded->tag).isAsleep)))
    {
        freeBlock(address, timeline, device);
        return;
    }
    // Hold the freed block, so that it is not reused while the checker watches it for stray writes.
    auto hold = std::make_shared<HoldToken>();
    addUse(address, {.hold = hold});
    freeBlock(address, timeline, device);
    auto locked = lock("free");
    auto uses = mParts.held.findFreedUses(address);
    locked.guard.unlock();
    uses.eraseIf([&hold](Use const& use) { return use.hold.lock() == hold; });
    DeviceFences deviceFences;
    if (Fences fences; uses.listFences(deviceFences, fences))
    {
        std::ranges::for_each(fences, &Fence::synchronize);
        mChecker->quarantine(*guarded, std::move(hold));
    }
}

void Pool::freeBlock(Address address, Timeline const* timeline, int device)
{
    auto const locked = lock("free");
    mBlocks.free(address, timeline, device);
}

bool Pool::addUse(Address address, Use const& use)
{
    auto locked = lock("recordStream");
    auto const live = mBlocks.findOwner(address);
    if (live == 0)
    {
        return false;
    }
    // A hold also goes to the pool's own block, so that a sleep sees it.
    bool const isSubdivided = mParts.subdividedBlocks.contains(live);
    if (!isSubdivided || !use.hold.expired())
    {
        mBlocks.addUse(live, use);
    }
    if (isSubdivided)
    {
        locked.guard.unlock();
        logUse(toPointer(address), use);
    }
    return true;
}

bool Pool::extendUse(Address address, StreamState const& stream)
{
    auto const locked = lock("recordUse");
    return mParts.held.extendUse(mBlocks.findOwner(address), stream);
}

bool Pool::owns(Address address)
{
    if (isInherited())
    {
        return false;
    }
    if (mParts.pages.findRegionQuickly(address) != nullptr)
    {
        return true;
    }
    std::scoped_lock const guard{mLock};
    return mParts.pages.regionOf(address) != nullptr;
}

void Pool::settle(char const* operation, std::optional<std::chrono::steady_clock::time_point> deadline)
{
    auto locked = lock(operation);
    DeviceFences deviceFences;
    auto const fences = mTrimmer.listPendingFences(deviceFences);
    locked.guard.unlock();
    for (auto const& fence : fences)
    {
        HostWait wait;
        (deadline ? wait.any : wait.all).push_back(fence);
        wait.deadline = deadline;
        wait.run();
    }
    locked.guard.lock();
    mTrimmer.collectIdle();
}

void Pool::trim(std::size_t keepBytes)
{
    ProfilerRange const range{"trim"};
    if (mChecker != nullptr)
    {
        mChecker->drain(this);
    }
    auto locked = lock("trim");
    if (mParts.supply.getReservedBytes() <= keepBytes)
    {
        return;
    }
    mParts.accounts.forgetPeakUse();
    mParts.growth.restart();
    for (auto& [id, arena] : mParts.freeSpace.getArenas())
    {
        arena.zones[kLARGE].neededBytes = 0;
    }
    mTrimmer.collectIdle();
    mTrimmer.releaseIdlePages(keepBytes);
    if (mParts.supply.getReservedBytes() > keepBytes)
    {
        locked.guard.unlock();
        settle("trim");
        locked.guard.lock();
        mTrimmer.releaseIdlePages(keepBytes);
    }
    mTrimmer.eraseAbandonedArenas();
    mParts.notify({PoolEvent::Kind::kPAGES});
}

void Pool::destroyArena(ArenaId arena)
{
    if (arena == ArenaId::kDEFAULT)
    {
        fail("DevicePool::destroyArena: the default arena lives as long as its pool");
    }
    if (mChecker != nullptr)
    {
        mChecker->drain(this);
    }
    retry("destroyArena",
        [&](Locked const& /*locked*/, HostWait& wait)
        { return mTrimmer.destroyArena(arena, wait.rounds++, wait.all); });
}

void Pool::setObserver(std::unique_ptr<PoolObserver> observer)
{
    auto const locked = lock("startTrace");
    if (!mMayBeObserved || (observer && mParts.observer))
    {
        return;
    }
    mParts.observer = std::move(observer);
    pauseHitsIfWatched();
    if (mParts.observer)
    {
        mParts.notify(PoolEvent::Kind::kALLOCATE, listAwake(mParts));
        mParts.notify({PoolEvent::Kind::kPAGES});
    }
}

void Pool::stopObserving()
{
    auto const locked = lock("stopTrace");
    if (mParts.observer)
    {
        mParts.notify(PoolEvent::Kind::kFREE, listAwake(mParts));
        mParts.observer->notify({PoolEvent::Kind::kPAGES}, 0);
    }
    mParts.observer.reset();
    pauseHitsIfWatched();
    mMayBeObserved = false;
}

} // namespace tensorhold::detail::pool
