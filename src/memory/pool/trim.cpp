// Giving memory back.

#include "core/fail.h"
#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "memory/pool/poolCore.h"

#include <algorithm>

namespace tensorhold::detail::pool
{

Fences PoolCore::listPendingFences(DeviceFences& deviceFences, Timeline const* except)
{
    Fences fences;
    for (auto& [key, lane] : mLanes.all())
    {
        if (!lane.empty() && (except == nullptr || key.first != except->getLaneKey()))
        {
            lane.listFences(deviceFences, fences);
        }
    }
    for (auto const& waiting : mHeld.listWaiting(deviceFences))
    {
        fences.insert(fences.end(), waiting.fences.begin(), waiting.fences.end());
    }
    return fences;
}

void PoolCore::collectIdle()
{
    DeviceFences deviceFences;
    pollOthers(nullptr, deviceFences);
    gatherIdle(nullptr, nullptr);
}

void PoolCore::fenceFreedMemory()
{
    auto const guard = lock("synchronize");
    DeviceFences deviceFences;
    pollOthers(nullptr, deviceFences);
    static_cast<void>(mHeld.listWaiting(deviceFences));
    mPages.pollAliases(deviceFences);
}

void PoolCore::settle(Lock& guard)
{
    DeviceFences deviceFences;
    auto const fences = listPendingFences(deviceFences);
    guard.unlock();
    for (auto const& fence : fences)
    {
        fence->synchronize();
    }
    guard.lock();
    collectIdle();
}

void PoolCore::releasePage(SparePage const& spare)
{
    mPages.unmap(*spare.page);
    spare.owner->cut(spare.addresses);
    mPages.releaseUnmapped();
}

void PoolCore::releaseIdlePages(std::size_t keepBytes, std::optional<ArenaId> arena)
{
    mPages.releaseUnmapped();
    auto const spares = listSpares(nullptr);
    for (auto spare = spares.rbegin(); spare != spares.rend() && mPages.getReservedBytes() > keepBytes; ++spare)
    {
        if (!arena || mPages.regionOf(spare->addresses.begin)->zone->arena == *arena)
        {
            releasePage(*spare);
        }
    }
}

void PoolCore::trim(std::size_t keepBytes)
{
    ProfilerRange const range{"trim"};
    drainQuarantine();
    auto guard = lock("trim");
    if (mPages.getReservedBytes() <= keepBytes)
    {
        return;
    }
    mGrowth.restart(mStats.usedBytes);
    for (auto& [arena, zones] : mArenas)
    {
        zones[kLARGE].neededBytes = 0;
    }
    collectIdle();
    releaseIdlePages(keepBytes);
    if (mPages.getReservedBytes() > keepBytes)
    {
        settle(guard);
        releaseIdlePages(keepBytes);
    }
    eraseAbandonedArenas();
    recordReservedBytes();
}

void PoolCore::claimRoom(std::size_t bytes) const
{
    if (bytes != 0 && bytes > subtractOrZero(mLimit, mPages.getReservedBytes()))
    {
        fail<OutOfMemory>("the limit has no room for {} bytes", bytes);
    }
}

void PoolCore::makingRoom(Lock& guard, Request const& request, std::function<void()> const& create)
{
    auto const succeeds = [&]
    {
        try
        {
            mPages.releaseUnmapped();
            create();
            return true;
        }
        catch (OutOfMemory const&)
        {
            return false;
        }
    };
    auto const findCeiling
        = [this] { return std::min(mLimit, mPages.getReservedBytes() + mPages.getSource().getAvailable()); };
    if (succeeds())
    {
        return;
    }
    // Nothing is given up, or waited for, for a request that cannot fit anyway.
    if (mStats.usedBytes + request.bytes <= findCeiling())
    {
        collectIdle();
        releaseIdlePages(subtractOrZero(findCeiling(), request.bytes));
        if (succeeds())
        {
            return;
        }
        guard.unlock();
        drainQuarantine();
        guard.lock();
        settle(guard);
        releaseIdlePages(0);
        if (succeeds())
        {
            return;
        }
    }
    failOutOfMemory(request, describeCeiling(findCeiling()));
}

void PoolCore::setLimit(std::size_t bytes)
{
    {
        auto const guard = lock("setLimit");
        mLimit = bytes;
    }
    trim(bytes);
}

void PoolCore::destroyArena(ArenaId arena)
{
    drainQuarantine();
    auto guard = lock("destroyArena");
    if (arena == ArenaId::kDEFAULT)
    {
        fail("DevicePool::destroyArena: the default arena lives as long as its pool");
    }
    auto const releasePages = [&]
    {
        auto const& zones = arenaOf(arena, "destroyArena");
        releaseIdlePages(0, arena);
        return zones[kSMALL].pageBytes + zones[kLARGE].pageBytes;
    };
    collectIdle();
    if (releasePages() != 0)
    {
        settle(guard);
    }
    if (auto const left = releasePages(); left != 0)
    {
        fail("DevicePool::destroyArena: arena {} has {} bytes of pages with live or held blocks",
            static_cast<std::uint32_t>(arena), left);
    }

    // Pages that left the arena may still be in use through their aliases in it.
    DeviceFences deviceFences;
    auto const fences = mPages.listAliasFences(arena, deviceFences);
    guard.unlock();
    for (auto const& fence : fences)
    {
        fence->synchronize();
    }
    guard.lock();
    DeviceFences laterFences;
    mPages.pollAliases(laterFences);
    eraseArena(arena);
    recordReservedBytes();
}

void PoolCore::eraseArena(ArenaId arena)
{
    for (auto& zone : mArenas.at(arena))
    {
        mPages.removeRegions(zone);
    }
    mLanes.eraseIf([arena](Lane const& lane) { return lane.getArena() == arena; });
    mArenas.erase(arena);
}

PoolCore::~PoolCore()
{
    if (mDevice >= 0 && isDriverClosed())
    {
        return;
    }
    logFailure(
        [this]
        {
            // Unlike a trim, this also unmaps what was freed and is now live again, or kept for a graph.
            DeviceFences deviceFences;
            Fences fences;
            for (auto& [key, lane] : mLanes.all())
            {
                lane.listFences(deviceFences, fences);
            }
            mHeld.listFences(deviceFences, fences);
            for (auto const& fence : fences)
            {
                fence->synchronize();
            }
        });
    mPages.releaseAll();
}

} // namespace tensorhold::detail::pool
