#include "memory/pool/pool.h"

#include "core/environment.h"
#include "core/fail.h"
#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "device/context.h"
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
    mParts.freeSpace.getLanes().setWatched(mChecker != nullptr);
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
            for (auto& [key, lane] : mParts.freeSpace.getLanes().all())
            {
                lane.listFences(deviceFences, fences);
            }
            mParts.held.getFreed().forEach(
                [&](auto const& entry) { UseSet{entry.uses}.listFences(deviceFences, fences); });
            std::ranges::for_each(fences, &Fence::synchronize);
        });
    mParts.pages.releaseAll();
}

Pool::Locked Pool::lock(char const* operation)
{
    if (isInherited())
    {
        failForked(formatText("DevicePool::{}", operation));
    }
    return {mParts, mTrimmer, mReclaimer, std::unique_lock{mLock}};
}

// True for a known stream that is not capturing, and on the host. Any trouble is left for the slow path to report.
inline bool Pool::isQuick(StreamRef stream, StreamState*& state) const noexcept
{
    if (isInherited())
    {
        return false;
    }
    if (getDevice() < 0)
    {
        return true;
    }
    state = detail::stateOf(stream);
    if (state != nullptr)
    {
        return isSurelyNotCapturing(stream.get());
    }
    state = mLegacyStream;
    return isLegacyStream(stream.get()) && (stream.getDevice() < 0 || stream.getDevice() == getDevice());
}

inline bool Pool::admitsQuickly(Label label, std::size_t bytes, ArenaId& arena) const noexcept
{
    auto const* const account = mParts.accounts.find(label.tag);
    if (account == nullptr)
    {
        return false;
    }
    if (account->tag->isSleepable.load(std::memory_order_relaxed) && getDevice() >= 0)
    {
        auto const own = mParts.freeSpace.findTagArena(label.tag);
        if (account->tag->isAsleep.load(std::memory_order_relaxed) || own == ArenaId::kDEFAULT)
        {
            return false;
        }
        arena = arena == ArenaId::kDEFAULT && label.purpose == Purpose::kUSER ? own : arena;
    }
    return account->hasRoom(bytes);
}

Address Pool::allocate(std::size_t bytes, StreamRef stream, ArenaId arena, UsedBy usedBy)
{
    // Work on one stream runs in order, so its own freed blocks need no event.
    if (StreamState* state = nullptr;
        bytes - 1 < kLargestBlock && !FreeSpace::isHidden(arena) && isQuick(stream, state)) [[likely]]
    {
        auto const label = currentTagLabel();
        auto home = arena;
        std::scoped_lock const guard{mLock};
        auto* const lane = label.tag == 0 || admitsQuickly(label, bytes, home)
            ? mParts.freeSpace.getLanes().findRecent(state, usedBy, home)
            : nullptr;
        if (lane != nullptr && !mParts.growth.isPollDue(mParts.accounts.countAllocations())) [[likely]]
        {
            if (auto const address = lane->take(roundUp(bytes, kBlockAlignment))) [[likely]]
            {
                mBlocks.add({address, bytes, false, label.tag});
                return address;
            }
        }
    }
    return bytes == 0 ? 0 : allocateSlowly(bytes, stream, arena, usedBy);
}

[[gnu::noinline]] Address Pool::allocateSlowly(std::size_t bytes, StreamRef stream, ArenaId arena, UsedBy usedBy)
{
    auto const take = [&] {
        return allocate(bytes, getDevice() < 0 ? Timeline{} : Timeline{stream, getDevice(), usedBy}, arena);
    };
    // A framework has steps of its own before it asks for room.
    return usedBy == UsedBy::kANY_STREAM ? take() : Pressure::retryIfShort(shortageOn(getDevice()), take);
}

Address Pool::allocate(std::size_t bytes, Timeline const& timeline, ArenaId arena)
{
    // A capture would get a node for the guard, and another allocator's pieces have to follow each other.
    if (mChecker == nullptr || timeline.is(Timeline::Kind::kCAPTURE) || gLabel.purpose == Purpose::kPIECE
        || bytes > kLargestBlock)
    {
        return allocateBlock(bytes, timeline, arena);
    }
    auto const address = allocateBlock(bytes + Checker::kGuardBytes, timeline, arena);
    GuardedBlock const guarded{toPointer(address), bytes, getDevice(), currentTagLabel().tag, this};
    logFailure([&] { mChecker->guard(guarded, timeline.getStream()); });
    return address;
}

Address Pool::allocateBlock(std::size_t bytes, Timeline const& timeline, ArenaId arena)
{
    return retry("allocate",
        [&](Locked const& /*locked*/, HostWait& wait) { return mBlocks.allocate(bytes, timeline, arena, wait); });
}

void Pool::free(Address address, StreamRef stream, UsedBy usedBy)
{
    if (StreamState* state = nullptr; address != 0 && isQuick(stream, state)) [[likely]]
    {
        std::scoped_lock const guard{mLock};
        if (auto* const region = mParts.pages.regionOf(address)) [[likely]]
        {
            auto const block = region->blocks.at(address);
            auto* const lane = mParts.freeSpace.getLanes().findRecent(state, usedBy, region->zone->arena);
            if (block.bytes != 0 && !block.hasUses && lane != nullptr) [[likely]]
            {
                mBlocks.remove(*region, block);
                mBlocks.returnTo(*lane, block);
                return;
            }
        }
    }
    if (address != 0 && !isInherited())
    {
        freeSlowly(address, stream, usedBy);
    }
}

[[gnu::noinline]] void Pool::freeSlowly(Address address, StreamRef stream, UsedBy usedBy)
{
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
    freeChecked(address, timeline ? &*timeline : nullptr, device);
}

void Pool::free(Address address, Timeline const& timeline)
{
    freeChecked(address, isDriverClosed() ? nullptr : &timeline, timeline.getDevice());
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
    std::scoped_lock const guard{mLock};
    return mParts.pages.regionOf(address) != nullptr;
}

void Pool::settle(char const* operation)
{
    retry(operation,
        [this](Locked const& /*locked*/, HostWait& wait)
        {
            if (DeviceFences deviceFences; wait.rounds++ == 0)
            {
                wait.all = mTrimmer.listPendingFences(deviceFences);
                return false;
            }
            mTrimmer.collectIdle();
            return true;
        });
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
    mParts.freeSpace.getLanes().setWatched(mParts.observer || mChecker != nullptr);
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
    mParts.freeSpace.getLanes().setWatched(mChecker != nullptr);
    mMayBeObserved = false;
}

} // namespace tensorhold::detail::pool
