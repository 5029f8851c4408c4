#include "memory/pool/poolCore.h"

#include "core/fail.h"
#include "core/forkWatch.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "memory/diagnosis/checker.h"
#include "memory/useGeneration.h"
#include "memory/uses.h"
#include "tensorhold/core/byteSize.h"

#include <cstdlib>

namespace tensorhold::detail::pool
{
namespace
{

//! Set in the id of each arena that the pool keeps to itself.
constexpr std::uint32_t kHiddenArenaBit = std::uint32_t{1} << 31;

bool isHidden(ArenaId arena) noexcept
{
    return (static_cast<std::uint32_t>(arena) & kHiddenArenaBit) != 0;
}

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

std::size_t limitFromEnvironment()
{
    char const* const text = std::getenv("TENSORHOLD_LIMIT");
    if (text == nullptr || *text == '\0')
    {
        return PoolOptions::kNoLimit;
    }
    try
    {
        return parseByteSize(text);
    }
    catch (Error const& error)
    {
        fail("TENSORHOLD_LIMIT: {}", error.what());
    }
}

} // namespace

PoolCore::PoolCore(PoolOptions const& options)
    : mDevice{deviceOf(options)}
    , mPages{options.pages == PageKind::kHOST ? PageSource::forHost() : PageSource::forDevice(mDevice)}
    , mIsChecked{checking::isOn()}
    , mLimit{options.limit ? *options.limit : limitFromEnvironment()}
{
    if (mDevice >= 0)
    {
        mLegacyStream = &legacyStreamState(mDevice);
    }
    mLanes.setWatched(mIsChecked);
    static_cast<void>(createArena());
}

PoolCore::Lock PoolCore::lock(char const* operation)
{
    if (isInherited())
    {
        failForked(formatText("DevicePool::{}", operation));
    }
    return Lock{mLock};
}

// True for a known stream that is not capturing, and on the host. Any trouble is left for the slow path to report.
inline bool PoolCore::isQuick(StreamRef stream, StreamState*& state) const noexcept
{
    if (isInherited())
    {
        return false;
    }
    if (mDevice < 0)
    {
        return true;
    }
    state = detail::stateOf(stream);
    if (state != nullptr)
    {
        return isSurelyNotCapturing(stream.get());
    }
    state = mLegacyStream;
    return isLegacyStream(stream.get()) && (stream.getDevice() < 0 || stream.getDevice() == mDevice);
}

Timeline PoolCore::timelineOf(StreamRef stream, int defaultDevice, UsedBy usedBy) const
{
    return mDevice < 0 ? Timeline{} : Timeline{stream, defaultDevice, usedBy};
}

inline void PoolCore::addBlock(Block block) noexcept
{
    mPages.regionOf(block.begin)->blocks.set(block);
    mLargeBlocks += classOf(block.bytes) == kLARGE ? 1 : 0;
    ++mStats.allocations;
    mStats.usedBytes += block.range().size();
    mStats.liveBytes += block.bytes;
    mStats.peakLiveBytes = std::max(mStats.peakLiveBytes, mStats.liveBytes);
    mGrowth.noteUse(mStats.usedBytes);
    if (block.tag != 0)
    {
        auto& state = mTags[block.tag];
        state.tally.add(block.bytes, block.range().size());
        state.publish();
        state.joint->notePeak();
    }
}

inline void PoolCore::removeBlock(Region& region, Block block) noexcept
{
    region.blocks.erase(block.begin);
    mLargeBlocks -= classOf(block.bytes) == kLARGE ? 1 : 0;
    ++mStats.frees;
    if (block.tag != 0)
    {
        auto& state = mTags[block.tag];
        state.tally.remove(block.bytes, block.range().size());
        state.publish();
        if (state.isDormant) [[unlikely]]
        {
            return;
        }
    }
    mStats.usedBytes -= block.range().size();
    mStats.liveBytes -= block.bytes;
}

void PoolCore::enter(Block block, void const* stream)
{
    addBlock(block);
    record(recording::Action::kALLOCATE, block, stream);
}

void PoolCore::leave(Region& region, Block block, void const* stream)
{
    removeBlock(region, block);
    // To the trace, a sleep has freed it already.
    region.zone->isDormant ? void() : record(recording::Action::kFREE, block, stream);
}

inline bool PoolCore::admitsQuickly(Label label, std::size_t bytes, ArenaId& arena) const noexcept
{
    if (label.tag >= mTags.size())
    {
        return false;
    }
    auto const& state = mTags[label.tag];
    if (state.tag->isSleepable.load(std::memory_order_relaxed) && mDevice >= 0)
    {
        if (state.tag->isAsleep.load(std::memory_order_relaxed) || state.arena == ArenaId::kDEFAULT)
        {
            return false;
        }
        arena = arena == ArenaId::kDEFAULT && label.purpose == Purpose::kUSER ? state.arena : arena;
    }
    return state.tag->hasRoom(state.getLimitedBytes(), bytes);
}

Address PoolCore::allocate(std::size_t bytes, StreamRef stream, ArenaId arena, UsedBy usedBy)
{
    // Work on one stream runs in order, so its own freed blocks need no event.
    if (StreamState* state = nullptr; bytes - 1 < kLargestBlock && !isHidden(arena) && isQuick(stream, state))
        [[likely]]
    {
        auto const label = currentTagLabel();
        auto home = arena;
        std::scoped_lock const guard{mLock};
        auto* const lane
            = label.tag == 0 || admitsQuickly(label, bytes, home) ? mLanes.findRecent(state, usedBy, home) : nullptr;
        if (lane != nullptr && !mGrowth.isPollDue(mStats.allocations)) [[likely]]
        {
            if (auto const address = lane->take(roundUp(bytes, kBlockAlignment))) [[likely]]
            {
                addBlock({address, bytes, false, label.tag});
                return address;
            }
        }
    }
    return bytes == 0 ? 0 : allocateSlowly(bytes, stream, arena, usedBy);
}

[[gnu::noinline]] Address PoolCore::allocateSlowly(std::size_t bytes, StreamRef stream, ArenaId arena, UsedBy usedBy)
{
    return allocate(bytes, timelineOf(stream, mDevice, usedBy), arena);
}

Address PoolCore::allocate(std::size_t bytes, Timeline const& timeline, ArenaId arena)
{
    return releasingOverdueIfShort(mDevice >= 0,
        [&] { return mIsChecked ? allocateGuarded(timeline, bytes, arena) : allocateOn(timeline, bytes, arena); });
}

Address PoolCore::allocateOn(Timeline const& timeline, std::size_t bytes, ArenaId arena)
{
    auto const label = currentTagLabel();
    Request const request{"DevicePool::allocate", label.tag, bytes};
    for (HostWait wait;; wait.all.clear(), wait.any.clear())
    {
        auto guard = lock("allocate");
        static_cast<void>(arenaOf(arena, "allocate"));
        if (auto const ceiling = std::min({mLimit, mPages.getSource().getCapacity(), kLargestBlock}); bytes > ceiling)
        {
            failOutOfMemory(request, describeCeiling(ceiling), &timeline);
        }
        admit(request);
        auto& lane = mLanes.findOrAdd(timeline, chooseArena(label, arena));
        if (mGrowth.isPollDue(mStats.allocations))
        {
            pollAll(lane);
        }
        auto address = lane.take(roundUp(bytes, kBlockAlignment));
        if (address == 0)
        {
            address = refill(lane, bytes, wait);
        }
        if (address != 0)
        {
            bool const inGraph = timeline.getGraph() != nullptr;
            if (inGraph)
            {
                mHeld.addOrigin(address, timeline);
            }
            enter({address, bytes, inGraph, label.tag}, timeline.getStream());
            return address;
        }
        guard.unlock();
        wait.run();
    }
}

void PoolCore::free(Address address, StreamRef stream, UsedBy usedBy)
{
    if (StreamState* state = nullptr; address != 0 && isQuick(stream, state)) [[likely]]
    {
        std::scoped_lock const guard{mLock};
        if (auto* const region = mPages.regionOf(address)) [[likely]]
        {
            auto const block = region->blocks.at(address);
            auto* const lane = mLanes.findRecent(state, usedBy, region->zone->arena);
            if (block.bytes != 0 && !block.hasUses && lane != nullptr && !region->zone->isGrowable) [[likely]]
            {
                removeBlock(*region, block);
                returnBlock(*lane, block);
                return;
            }
        }
    }
    if (address != 0 && !isInherited())
    {
        freeSlowly(address, stream, usedBy);
    }
}

inline void PoolCore::returnBlock(Lane& lane, Block block)
{
    lane.give(block.range());
    if (mStats.usedBytes < mLowTide) [[unlikely]]
    {
        sendPagesHome(lane);
    }
}

[[gnu::noinline]] void PoolCore::freeSlowly(Address address, StreamRef stream, UsedBy usedBy)
{
    // The caller is often a destructor that cannot try again, so the block is freed whatever the driver says.
    auto const device = stream.getDevice() >= 0 ? stream.getDevice() : mDevice;
    std::optional<Timeline> timeline;
    try
    {
        if (mDevice < 0 || !isDriverClosed())
        {
            timeline = timelineOf(stream, mDevice, usedBy);
        }
    }
    catch (Error const&)
    {
        freeOn(address, nullptr, device);
        throw;
    }
    freeOn(address, timeline ? &*timeline : nullptr, device);
}

void PoolCore::free(Address address, Timeline const& timeline)
{
    freeOn(address, isDriverClosed() ? nullptr : &timeline, timeline.getDevice());
}

void PoolCore::freeOn(Address address, Timeline const* timeline, int device)
{
    if (mIsChecked)
    {
        freeGuarded(address, timeline, device);
    }
    else
    {
        freeUnchecked(address, timeline, device);
    }
}

void PoolCore::freeUnchecked(Address address, Timeline const* timeline, int device)
{
    auto const guard = lock("free");
    auto* const region = mPages.regionOf(address);
    auto const block = region != nullptr ? region->blocks.at(address) : Block{};
    if (block.bytes == 0)
    {
        failNotLive(address);
    }
    if (region->zone->isGrowable)
    {
        fail("DevicePool::free: {:#x} is growable memory, which is freed by destroying its owner", address);
    }
    if (block.hasUses)
    {
        ++gUseGeneration;
    }
    leave(*region, block, timeline != nullptr ? timeline->getStream() : nullptr);
    if (timeline == nullptr)
    {
        mHeld.setAside(block.range(), device);
        return;
    }
    if (!mHeld.dismissIfOnlyUsedBy(address, *timeline))
    {
        mHeld.setAside(block.range(), *timeline);
        return;
    }
    auto& lane = mLanes.findOrAdd(*timeline, region->zone->arena);
    try
    {
        lane.noteWork();
    }
    catch (Error const&)
    {
        mHeld.setAside(block.range(), device);
        throw;
    }
    returnBlock(lane, block);
}

void PoolCore::failNotLive(Address address)
{
    if (mPages.regionOf(address) == nullptr)
    {
        fail("DevicePool::free: {:#x} is not an address of this pool", address);
    }
    if (auto const block = blockContaining(address); block.bytes != 0)
    {
        fail("DevicePool::free: {:#x} is {} bytes into the block of {} bytes at {:#x}", address, address - block.begin,
            block.bytes, block.begin);
    }
    fail("DevicePool::free: no live block is at {:#x}; it was freed already, or never allocated", address);
}

Block PoolCore::blockContaining(Address address)
{
    auto const* const region = mPages.regionOf(address);
    return region != nullptr ? region->blocks.containing(address) : Block{};
}

bool PoolCore::owns(Address address)
{
    if (isInherited())
    {
        return false;
    }
    std::scoped_lock const guard{mLock};
    return mPages.regionOf(address) != nullptr;
}

PoolCore::Arena& PoolCore::arenaOf(ArenaId arena, char const* operation)
{
    auto const found = mArenas.find(arena);
    if (found == mArenas.end() || isHidden(arena))
    {
        fail("DevicePool::{}: this pool has no arena {}", operation, static_cast<std::uint32_t>(arena));
    }
    return found->second;
}

ArenaId PoolCore::createArena()
{
    auto const guard = lock("createArena");
    ArenaId const arena{mArenasMade++};
    addArena(arena, 0);
    return arena;
}

ArenaId PoolCore::addHiddenArena(TagId owner)
{
    ArenaId const arena{mArenasMade++ | kHiddenArenaBit};
    addArena(arena, owner);
    return arena;
}

void PoolCore::addArena(ArenaId arena, TagId owner)
{
    for (auto& zone : mArenas.emplace(arena, Arena{Zone{arena, kSMALL}, Zone{arena, kLARGE}}).first->second)
    {
        zone.owner = owner;
    }
}

void PoolCore::enablePeerAccess(int peer)
{
    auto const guard = lock("enablePeerAccess");
    mPages.addPeer(peer);
}

std::size_t PoolCore::getLimit()
{
    auto const guard = lock("getLimit");
    return mLimit;
}

void PoolCore::setPatience(std::chrono::milliseconds patience)
{
    auto const guard = lock("setPatience");
    mPatience = patience;
}

PoolStats PoolCore::getStats()
{
    auto const guard = lock("getStats");
    auto stats = mStats;
    stats.heldBytes = mHeld.getFreedBytes();
    for (auto const& tag : mTags)
    {
        stats.sleepingBytes += tag.isDormant ? tag.tally.liveBytes : 0;
    }
    mPages.report(stats);
    return stats;
}

void PoolCore::resetPeaks()
{
    auto const guard = lock("resetPeaks");
    mStats.peakLiveBytes = mStats.liveBytes;
    for (auto const& tag : mTags)
    {
        tag.joint->peakBytes = tag.getLimitedBytes();
    }
    mPages.resetPeak();
}

} // namespace tensorhold::detail::pool
