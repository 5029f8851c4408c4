#include "memory/pool/poolCore.h"

#include "core/fail.h"
#include "device/context.h"
#include "memory/useGeneration.h"
#include "memory/uses.h"
#include "tensorhold/core/byteSize.h"

#include <cstdlib>

namespace tensorhold::pool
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
    , mLimit{options.limit ? *options.limit : limitFromEnvironment()}
{
    if (mDevice >= 0)
    {
        mLegacyStream = &legacyStreamState(mDevice);
    }
    static_cast<void>(createArena());
}

PoolCore::Lock PoolCore::lock(char const* operation)
{
    if (isInherited())
    {
        fail("DevicePool::{}: this process was forked after its parent made the pool; start it with exec or the "
             "\"spawn\" method instead",
            operation);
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
    state = stream.getState();
    if (state != nullptr)
    {
        return isSurelyNotCapturing(stream.get());
    }
    state = mLegacyStream;
    return isLegacyStream(stream.get()) && (stream.getDevice() < 0 || stream.getDevice() == mDevice);
}

Timeline PoolCore::timelineOf(StreamRef stream, int defaultDevice) const
{
    return mDevice < 0 ? Timeline{} : Timeline{stream, defaultDevice};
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
}

inline void PoolCore::removeBlock(Region& region, Block block) noexcept
{
    region.blocks.erase(block.begin);
    mLargeBlocks -= classOf(block.bytes) == kLARGE ? 1 : 0;
    ++mStats.frees;
    mStats.usedBytes -= block.range().size();
    mStats.liveBytes -= block.bytes;
}

Address PoolCore::allocate(std::size_t bytes, StreamRef stream, ArenaId arena)
{
    // Work on one stream runs in order, so its own freed blocks need no event.
    if (StreamState* state = nullptr; bytes - 1 < kLargestBlock && isQuick(stream, state)) [[likely]]
    {
        std::scoped_lock const guard{mLock};
        auto* const lane = mLanes.findRecent(state, arena);
        if (lane != nullptr && !mGrowth.isPollDue(mStats.allocations)) [[likely]]
        {
            if (auto const address = lane->take(roundUp(bytes, kBlockAlignment))) [[likely]]
            {
                addBlock({address, bytes});
                return address;
            }
        }
    }
    return bytes == 0 ? 0 : allocateSlowly(bytes, stream, arena);
}

[[gnu::noinline]] Address PoolCore::allocateSlowly(std::size_t bytes, StreamRef stream, ArenaId arena)
{
    auto const timeline = timelineOf(stream, mDevice);
    for (HostWait wait;; wait.all.clear(), wait.any.clear())
    {
        auto guard = lock("allocate");
        static_cast<void>(arenaOf(arena, "allocate"));
        if (bytes > std::min({mLimit, mPages.getSource().getCapacity(), kLargestBlock}))
        {
            failOutOfMemory(bytes, std::min(mLimit, mPages.getSource().getCapacity()));
        }
        auto& lane = mLanes.findOrAdd(timeline, arena);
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
            addBlock({address, bytes, inGraph});
            return address;
        }
        guard.unlock();
        wait.run();
    }
}

void PoolCore::free(Address address, StreamRef stream)
{
    if (StreamState* state = nullptr; address != 0 && isQuick(stream, state)) [[likely]]
    {
        std::scoped_lock const guard{mLock};
        if (auto* const region = mPages.regionOf(address)) [[likely]]
        {
            auto const block = region->blocks.at(address);
            auto* const lane = mLanes.findRecent(state, region->zone->arena);
            if (block.bytes != 0 && !block.hasUses && lane != nullptr) [[likely]]
            {
                returnBlock(*lane, *region, block);
                return;
            }
        }
    }
    if (address != 0 && !isInherited())
    {
        freeSlowly(address, stream);
    }
}

inline void PoolCore::returnBlock(Lane& lane, Region& region, Block block)
{
    removeBlock(region, block);
    lane.give(block.range());
    if (mStats.usedBytes < mLowTide) [[unlikely]]
    {
        sendPagesHome(lane);
    }
}

[[gnu::noinline]] void PoolCore::freeSlowly(Address address, StreamRef stream)
{
    // The caller is often a destructor that cannot try again, so the block is freed whatever the driver says.
    std::optional<Timeline> timeline;
    std::exception_ptr failure;
    try
    {
        if (mDevice < 0 || !isDriverClosed())
        {
            timeline = timelineOf(stream, mDevice);
        }
    }
    catch (Error const&)
    {
        failure = std::current_exception();
    }

    auto const guard = lock("free");
    auto* const region = mPages.regionOf(address);
    auto const block = region != nullptr ? region->blocks.at(address) : Block{};
    if (block.bytes == 0)
    {
        failNotLive(address);
    }
    if (block.hasUses)
    {
        ++gUseGeneration;
    }
    if (timeline)
    {
        if (!mHeld.dismissIfOnlyUsedBy(address, *timeline))
        {
            removeBlock(*region, block);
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
            failure = std::current_exception();
        }
        if (!failure)
        {
            returnBlock(lane, *region, block);
            return;
        }
    }
    removeBlock(*region, block);
    mHeld.setAside(block.range(), stream.getDevice() >= 0 ? stream.getDevice() : mDevice);
    if (failure)
    {
        std::rethrow_exception(failure);
    }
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

Address PoolCore::markUsed(Address address)
{
    auto block = blockContaining(address);
    if (block.bytes != 0)
    {
        block.hasUses = true;
        mPages.regionOf(address)->blocks.set(block);
    }
    return block.begin;
}

bool PoolCore::addUse(Address address, StreamRef stream, bool untilFreed)
{
    bool const needsDevice = mDevice >= 0 && stream.getDevice() < 0
        && (isLegacyStream(stream.get()) || stream.get() == CU_STREAM_PER_THREAD);
    auto const timeline = timelineOf(stream, needsDevice ? ensureContext() : mDevice);
    bool const isOpenEnded = untilFreed && !timeline.is(Timeline::Kind::kCAPTURE);
    return addUse(address, timeline.getKey(), isOpenEnded ? timeline.markLater() : timeline.mark(), untilFreed);
}

bool PoolCore::addUse(Address address, Timeline::Key timeline, Milestone end, bool untilFreed)
{
    auto guard = lock("recordStream");
    if (!mSubdivided.empty() && mSubdivided.contains(blockContaining(address).begin))
    {
        guard.unlock();
        logUse(toPointer(address), Use{std::move(end), timeline, untilFreed});
        return true;
    }
    auto const block = markUsed(address);
    if (block != 0)
    {
        mHeld.addUse(block, timeline, std::move(end), untilFreed);
    }
    return block != 0;
}

bool PoolCore::extendUse(Address address, StreamState const& stream)
{
    auto const guard = lock("recordUse");
    auto const block = blockContaining(address);
    return block.hasUses && mHeld.extendUse(block.begin, stream);
}

void PoolCore::setSubdivided(Address block, bool isSubdivided)
{
    auto const guard = lock("setSubdivided");
    isSubdivided ? void(mSubdivided.insert(block)) : void(mSubdivided.erase(block));
}

bool PoolCore::isSubdivided(Address address)
{
    auto const guard = lock("hold");
    return !mSubdivided.empty() && mSubdivided.contains(blockContaining(address).begin);
}

Address PoolCore::addHold(Address address)
{
    auto const guard = lock("hold");
    auto const block = markUsed(address);
    if (block != 0)
    {
        mHeld.addHold(block);
    }
    return block;
}

void PoolCore::dropHold(Address block)
{
    if (!isInherited())
    {
        std::scoped_lock const guard{mLock};
        mHeld.dropHold(block);
    }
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
    if (found == mArenas.end())
    {
        fail("DevicePool::{}: this pool has no arena {}", operation, static_cast<std::uint32_t>(arena));
    }
    return found->second;
}

ArenaId PoolCore::createArena()
{
    auto const guard = lock("createArena");
    ArenaId const arena{mArenasMade++};
    mArenas.emplace(arena, Arena{Zone{arena, kSMALL}, Zone{arena, kLARGE}});
    return arena;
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
    mPages.report(stats);
    return stats;
}

void PoolCore::resetPeaks()
{
    auto const guard = lock("resetPeaks");
    mStats.peakLiveBytes = mStats.liveBytes;
    mPages.resetPeak();
}

} // namespace tensorhold::pool
