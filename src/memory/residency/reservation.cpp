#include "memory/residency/reservation.h"

#include "core/fail.h"
#include "core/sizeMath.h"
#include "device/context.h"
#include "memory/pool/inventory.h"
#include "memory/residency/sleepRules.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

//! All the queued work that can reach the memory of `device`, which is -1 for the host.
UseSet describeQueuedWork(int device)
{
    auto uses = UseSet::ofDevice(device);
    if (device >= 0)
    {
        // The caller may be a destructor, which has to give up its pages whatever the driver says.
        auto others = listUsedDevices();
        logFailure([&] { others = listStartedDevices(); });
        std::ranges::for_each(others, [&uses](int other) { uses.add(UseSet::ofDevice(other)); });
    }
    return uses;
}

} // namespace

Reservation::Reservation(Pool& pool, Arena& arena, TagId tag, std::optional<std::size_t> pageBytes)
    : mPool{pool}
    , mArena{arena}
    , mTag{tag}
    , mPageBytes{pageBytes}
    , mCommitted{arena.zones[kLARGE], tag}
{
}

std::shared_ptr<Reservation> Reservation::reserve(
    Pool& pool, std::size_t bytes, std::optional<std::size_t> pageBytes, char const* operation)
{
    auto const locked = pool.lock(operation);
    auto& parts = locked.parts;
    if (!parts.canMap())
    {
        fail(
            "{}: device {} has no virtual memory, so its addresses cannot gain or lose pages", operation, parts.device);
    }
    if (bytes > kLargestBlock)
    {
        fail("{}: {} bytes are above the largest block; it can have at most 1 TiB", operation, bytes);
    }
    if (auto const granularity = parts.pages.getGranularity(); pageBytes && *pageBytes < granularity)
    {
        fail("{}: the pages of device {} have at least {} bytes", operation, parts.device, granularity);
    }
    auto const tag = currentTagLabel().tag;
    static_cast<void>(admit(parts, {operation, tag, 0}));
    locked.trimmer.eraseAbandonedArenas();

    auto const id = parts.freeSpace.createHiddenArena(parts.device >= 0 && tagOf(tag).isSleepable ? tag : 0);
    auto& arena = parts.freeSpace.arenaOf(id);
    try
    {
        auto reservation = std::make_shared<Reservation>(pool, arena, tag, pageBytes);
        auto const size = roundUp(std::max<std::size_t>(bytes, 1), pageBytes.value_or(1));
        reservation->mAddresses = parts.pages.addRegion(reservation->getZone(), size);
        reservation->getZone().isReserved = true;
        arena.tenant = reservation;
        return reservation;
    }
    catch (...)
    {
        parts.freeSpace.eraseArena(id);
        throw;
    }
}

Commit Reservation::commit(std::span<Range const> ranges, char const* operation, std::optional<std::size_t> liveBytes)
{
    Commit result;
    auto const attempt = [&](Pool::Locked const& locked, HostWait& wait)
    {
        auto missing = mCommitted.listMissing(ranges);
        for (auto& range : missing)
        {
            range.end = roundUp(range.end, locked.parts.pages.getGranularity());
        }
        auto const bytes = sumSizes(missing);
        auto const claim = admit(locked.parts,
            {operation, mTag, liveBytes ? subtractOrZero(*liveBytes, mCommitted.getTally().liveBytes) : bytes});
        wait.all = listAliasFences(locked.parts.pages, missing);
        if (bytes != 0 && !wait.deadline)
        {
            // The pages that other reservations have given up are free in a moment, if the device is idle.
            DeviceFences deviceFences;
            wait.any = locked.parts.held.fencePages(deviceFences, mAddresses);
            wait.deadline = std::chrono::steady_clock::now() + kFenceLatency;
        }
        auto const place = [&] { result = commitPages(locked, mArena, mAddresses.begin, mPageBytes, missing); };
        if (wait.isNeeded() || (bytes != 0 && !locked.reclaimer.supplyPages({operation, mTag, bytes}, place, wait)))
        {
            return false;
        }
        mCommitted.record(locked.parts, result.added, true, liveBytes);
        return true;
    };
    mPool.retry(operation, attempt);
    return result;
}

void Reservation::decommit(std::span<Range const> ranges, Cause cause, std::optional<std::size_t> liveBytes)
{
    auto uses = describeQueuedWork(mPool.getDevice());
    auto const locked = mPool.lock("decommit");
    auto& parts = locked.parts;
    std::vector<Range> pages;
    for (auto const range : ranges)
    {
        for (auto const& [address, mapping] : parts.pages.mappingsIn(range))
        {
            if (range.contains(mapping.addresses) && mCommitted.contains(mapping.addresses))
            {
                pages.push_back(mapping.addresses);
            }
        }
    }
    auto const runs = joinAdjacent(std::move(pages));
    auto const* const recorded = parts.held.findUses(mAddresses.begin);
    // The holder would keep the pages from the pool, and see them zeroed by the next commit.
    if (cause == Cause::kASKED && !runs.empty() && recorded != nullptr && recorded->hasHold())
    {
        fail("decommit: the memory at {:#x} is shared with another process or has a hold; release that first",
            mAddresses.begin);
    }
    mCommitted.record(parts, runs, false, liveBytes);
    if (runs.empty())
    {
        return;
    }

    if (recorded != nullptr)
    {
        uses.add(*recorded);
    }
    uses.close();
    if (cause == Cause::kASKED)
    {
        // A fence that cannot be placed now is placed when the pages are wanted.
        DeviceFences deviceFences;
        Fences fences;
        logFailure([&] { uses.listFences(deviceFences, fences); });
    }
    for (auto const run : runs)
    {
        parts.held.setAsidePages(run, uses);
    }
    // No trim reaches the process's host pool, and the kernel makes a page as quickly as the pool moves one.
    if (parts.device < 0)
    {
        locked.trimmer.collectIdle();
        logFailure([&] { locked.trimmer.releaseIdlePagesOf(getZone().arena); });
    }
}

void Reservation::releaseUnused()
{
    auto const locked = mPool.lock("free");
    auto const runs = mCommitted.listWithin(mAddresses);
    mCommitted.record(locked.parts, runs, false, {});
    std::ranges::for_each(runs, [this](Range run) { mArena.idle[kLARGE].give(run); });
    locked.trimmer.releaseIdlePagesOf(getZone().arena);
}

void Reservation::abandon()
{
    decommit({&mAddresses, 1}, Cause::kDROPPED);
    auto const locked = mPool.lock("free");
    mIsAbandoned = true;
    locked.parts.held.dropUses(mAddresses.begin);
    locked.trimmer.abandon(getZone().arena);
    if (locked.parts.device < 0)
    {
        locked.trimmer.eraseAbandonedArenas();
    }
}

Range Reservation::findUncommitted(std::span<Range const> ranges) const
{
    // A forked child has a snapshot that nobody changes, and may have inherited the lock.
    auto const locked = mPool.isInherited() ? std::nullopt : std::optional{mPool.lock("copy")};
    auto const lacking
        = std::ranges::find_if(ranges, [this](Range range) { return !range.empty() && !mCommitted.contains(range); });
    return lacking == ranges.end() ? Range{} : mCommitted.listMissing({lacking, 1}).front();
}

std::vector<Range> Reservation::listCommittedIn(Range range) const
{
    auto const locked = mPool.lock("decommit");
    return mCommitted.listWithin(range);
}

std::size_t Reservation::countUncommittedBytes(std::span<Range const> ranges) const
{
    auto const locked = mPool.lock("commit");
    return sumSizes(mCommitted.listMissing(ranges));
}

std::size_t Reservation::getCommittedBytes() const
{
    auto const locked = mPool.isInherited() ? std::nullopt : std::optional{mPool.lock("getStats")};
    return mCommitted.getTally().roundedBytes;
}

std::vector<std::shared_ptr<Reservation>> Reservation::putToSleep(Pool& pool, TagId tag)
{
    auto const locked = pool.lock("sleep");
    auto& parts = locked.parts;
    LaneTable::Pause const pause{parts.freeSpace.getLanes()};
    requireSleepable(parts, tag);
    std::vector<std::shared_ptr<Reservation>> reservations;
    for (auto& [id, arena] : parts.freeSpace.getArenas())
    {
        if (arena.zones[kLARGE].owner == tag && parts.canMap())
        {
            if (!arena.tenant)
            {
                arena.tenant = std::make_shared<Reservation>(pool, arena, tag, std::nullopt);
            }
            reservations.push_back(std::static_pointer_cast<Reservation>(arena.tenant));
        }
    }
    for (auto const& reservation : reservations)
    {
        reservation->setAsleep(parts, true);
        parts.growth.restart();
    }
    return reservations;
}

void Reservation::setAsleep(PoolParts& parts, bool isAsleep)
{
    for (auto& zone : mArena.zones)
    {
        auto const live = listLive(parts, zone);
        Tally amount;
        for (auto const& each : live)
        {
            amount += {each.bytes, each.addresses.size()};
        }
        zone.isAsleep = isAsleep;
        if (isAsleep)
        {
            parts.accounts.putToSleep(mTag, amount);
        }
        else
        {
            parts.accounts.wake(mTag, amount);
        }
        parts.notify(isAsleep ? PoolEvent::Kind::kFREE : PoolEvent::Kind::kALLOCATE, live);
    }
}

std::vector<Range> Reservation::listHeld(PoolParts& parts) const
{
    auto ranges = parts.held.listFreed();
    std::erase_if(ranges, [&](Range range) { return parts.pages.zoneOf(range.begin).arena != getZone().arena; });
    return ranges;
}

std::vector<Range> Reservation::listContents()
{
    auto const locked = mPool.lock("sleep");
    locked.trimmer.releaseIdlePagesOf(getZone().arena);
    auto ranges = listHeld(locked.parts);
    for (auto const& zone : mArena.zones)
    {
        std::ranges::transform(listLive(locked.parts, zone), std::back_inserter(ranges), &LiveRange::addresses);
    }
    return ranges;
}

void Reservation::mergeReleased(std::span<Range const> contents, std::size_t pageBytes)
{
    auto const locked = mPool.lock("wake");
    for (auto const range : contents)
    {
        // Growable and sparse memory have chosen their own sizes.
        if (auto const& zone = locked.parts.pages.zoneOf(range.begin); &zone == &getZone() && !zone.isReserved)
        {
            locked.parts.pages.mergeReleased(range, pageBytes);
        }
    }
}

std::vector<Range> Reservation::listPageRuns(std::size_t mostBytes) const
{
    auto const locked = mPool.lock("sleep");
    std::vector<Range> runs;
    for (auto const& zone : mArena.zones)
    {
        for (auto const* const page : locked.parts.pages.listPages(&zone))
        {
            if (runs.empty() || runs.back().end != page->at || runs.back().size() + page->size > mostBytes)
            {
                runs.push_back({page->at, page->at});
            }
            runs.back().end += page->size;
        }
    }
    return runs;
}

void Reservation::evict(Range run)
{
    mPool.lock("sleep").parts.pages.evict(run);
}

void Reservation::releaseEvicted(Range run)
{
    mPool.lock("sleep").parts.pages.releaseEvicted(run);
}

bool Reservation::tryRestore(Range run)
{
    try
    {
        mPool.lock("wake").parts.pages.restore(run);
        return true;
    }
    catch (OutOfMemory const&)
    {
        return false;
    }
}

void Reservation::restore(Range run)
{
    auto const attempt = [&](Pool::Locked const& locked, HostWait& wait)
    {
        auto& pages = locked.parts.pages;
        return locked.reclaimer.supplyPages(
            {"wake", mTag, pages.countReleasedBytes(run)}, [&] { pages.restore(run); }, wait);
    };
    // The reclaimer would begin by releasing the pages that a swap has handed over.
    if (!tryRestore(run))
    {
        mPool.retry("wake", attempt);
    }
}

std::size_t Reservation::protectContents(Fences const& fences)
{
    auto const locked = mPool.lock("wake");
    auto const held = listHeld(locked.parts);
    auto live = listLive(locked.parts, mArena.zones[kSMALL]);
    std::ranges::copy(listLive(locked.parts, getZone()), std::back_inserter(live));
    auto bytes = sumSizes(held);
    std::set<Address> owners;
    for (auto const& each : live)
    {
        owners.insert(each.isBlock ? each.addresses.begin : mAddresses.begin);
        bytes += each.addresses.size();
    }
    for (auto const& fence : fences)
    {
        Use const use{Milestone::ofDevice(mPool.getDevice(), fence)};
        std::ranges::for_each(held, [&](Range range) { locked.parts.held.addUseOfFreed(range.begin, use); });
        std::ranges::for_each(owners, [&](Address owner) { locked.blocks.addUse(owner, use); });
    }
    return bytes;
}

void Reservation::markAwake()
{
    auto const locked = mPool.lock("wake");
    LaneTable::Pause const pause{locked.parts.freeSpace.getLanes()};
    setAsleep(locked.parts, false);
}

std::vector<LiveRange> Reservation::listCommitted() const
{
    return mCommitted.list();
}

bool Reservation::isCommitted(Range range) const
{
    return mCommitted.contains(range);
}

bool Reservation::isAbandoned() const noexcept
{
    return mIsAbandoned;
}

void Reservation::validate() const
{
    mCommitted.validate(mAddresses);
    require(
        !mIsAbandoned || mCommitted.list().empty(), "an abandoned reservation has nothing committed", mAddresses.begin);
}

} // namespace tensorhold::detail::pool
