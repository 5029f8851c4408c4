#include "memory/residency/sleepingPages.h"

#include "core/invariant.h"
#include "core/sizeMath.h"
#include "tensorhold/core/byteSize.h"

#include <bit>
#include <numeric>

namespace tensorhold
{
namespace
{

//! About half a millisecond of the link, which is also about as long as a run keeps the pool's lock.
constexpr std::size_t kMostBytesInARun = 32 * kMiB;

//! A page leaves an arena only when all of it is free, so merged ones stay a small part of the whole.
constexpr std::size_t kFewestPages = 64;

Address beginOfRun(SleepingPages::Run const& run) noexcept
{
    return run.addresses.begin;
}

} // namespace

using detail::pool::HostWait;
using detail::pool::Pool;
using detail::pool::Reservation;

SleepingPages::SleepingPages(Pool& pool, TagId tag, std::vector<std::shared_ptr<Reservation>> reservations)
    : mWeakPool{pool.weak_from_this()}
    , mPool{&pool}
    , mTag{tag}
    , mReservations{std::move(reservations)}
{
}

void SleepingPages::survey(char const* operation, std::optional<std::chrono::steady_clock::time_point> deadline)
{
    mPool->settle(operation, deadline);
    // An alias that is found to be unused now need not come back at the wake.
    DeviceFences deviceFences;
    mPool->lock(operation).parts.pages.pollAliases(deviceFences);
    std::vector<Range> contents;
    std::vector<Run> runs;
    for (auto const& reservation : mReservations)
    {
        auto const own = joinAdjacent(reservation->listContents());
        std::ranges::copy(own, std::back_inserter(contents));
        reservation->mergeReleased(
            own, std::bit_floor(std::clamp<std::size_t>(sumSizes(own) / kFewestPages, 1, detail::pool::kLargestPage)));
        for (auto const addresses : reservation->listPageRuns(kMostBytesInARun))
        {
            runs.push_back({addresses, reservation.get()});
        }
    }
    std::ranges::sort(runs, {}, beginOfRun);
    mContents = joinAdjacent(std::move(contents));
    mRuns = std::move(runs);
}

std::vector<SleepingPages::Run> SleepingPages::listEvictedRuns() const
{
    std::vector<Run> runs{mRuns.begin(), std::ranges::lower_bound(mRuns, mEvictedBelow, {}, beginOfRun)};
    if (!runs.empty())
    {
        runs.back().addresses = runs.back().addresses.clippedTo({0, mEvictedBelow});
    }
    return runs;
}

std::size_t SleepingPages::countRunBytes() const noexcept
{
    return std::accumulate(mRuns.begin(), mRuns.end(), std::size_t{0},
        [](std::size_t sum, Run const& run) { return sum + run.addresses.size(); });
}

std::size_t SleepingPages::countMissingBytes() const
{
    auto const locked = mPool->lock("wake");
    return std::accumulate(mRuns.begin(), mRuns.end(), std::size_t{0},
        [&](std::size_t sum, Run const& run) { return sum + locked.parts.pages.countReleasedBytes(run.addresses); });
}

void SleepingPages::requireRoom(Forecast forecast, char const* operation) const
{
    auto const bytes = countMissingBytes();
    auto const attempt = [&](Pool::Locked const& locked, HostWait& wait)
    {
        auto const check = [&, &supply = locked.parts.supply]
        {
            if (subtractOrZero(supply.getReservedBytes() + bytes, forecast.leavingPool) > supply.getLimit()
                || bytes + forecast.takenOnDevice > supply.getSource().getAvailable() + forecast.leavingDevice)
            {
                fail<OutOfMemory>("there is no room for {} bytes", bytes);
            }
        };
        return locked.reclaimer.supplyPages({operation, mTag, bytes}, check, wait);
    };
    if (bytes != 0)
    {
        mPool->retry(operation, attempt);
    }
}

std::unique_ptr<Backup::Save> SleepingPages::beginSave() const
{
    if (mSavedBelow == kAllAddresses.end)
    {
        return nullptr;
    }
    return mBackup->beginSave(clipSorted(mContents, {mSavedBelow, kAllAddresses.end}), mSavedBelow);
}

std::unique_ptr<Backup::Restore> SleepingPages::beginRestore(std::size_t spareBytes) const
{
    if (mReleasedBelow == 0)
    {
        return nullptr;
    }
    return mBackup->beginRestore(clipSorted(mContents, {0, mReleasedBelow}), spareBytes);
}

void SleepingPages::evict(Run run)
{
    mEvictedBelow = std::max(mEvictedBelow, run.addresses.end);
    run.reservation->evict(run.addresses);
}

std::size_t SleepingPages::releaseEvicted()
{
    std::size_t bytes = 0;
    for (auto run
         = std::ranges::upper_bound(mRuns, mReleasedBelow, {}, [](Run const& each) { return each.addresses.end; });
         run != mRuns.end() && run->addresses.end <= mEvictedBelow; ++run)
    {
        mReleasedBelow = run->addresses.end;
        run->reservation->releaseEvicted(run->addresses);
        bytes += run->addresses.size();
    }
    return bytes;
}

void SleepingPages::returnToDriver() const
{
    auto const locked = mPool->lock("sleep");
    locked.parts.supply.releaseReturned();
    locked.parts.notify({detail::pool::PoolEvent::Kind::kPAGES});
}

void SleepingPages::evictAgain() const
{
    for (auto const& [addresses, reservation] : listEvictedRuns())
    {
        reservation->evict(addresses);
        if (addresses.begin < mReleasedBelow)
        {
            reservation->releaseEvicted(addresses.clippedTo({0, mReleasedBelow}));
        }
    }
    returnToDriver();
}

bool SleepingPages::protectContents(Fences const& fences) const
{
    std::size_t bytes = 0;
    for (auto const& reservation : mReservations)
    {
        bytes += reservation->protectContents(fences);
    }
    return bytes == sumSizes(mContents);
}

void SleepingPages::markAwake() const
{
    std::ranges::for_each(mReservations, &Reservation::markAwake);
}

void SleepingPages::validate() const
{
    require(mReleasedBelow <= mEvictedBelow && mEvictedBelow <= mSavedBelow,
        "pages are saved, then evicted, then released", mReleasedBelow);
    require(mReleasedBelow == 0 || mBackup, "released pages have a backup", mReleasedBelow);
    auto const locked = mPool->lock("validate");
    for (auto const& run : mRuns)
    {
        auto const kept = run.addresses.clippedTo({std::min(mReleasedBelow, run.addresses.end), kAllAddresses.end});
        require(kept.empty() || locked.parts.pages.countReleasedBytes(kept) == 0,
            "pages whose contents may not be saved keep their memory", kept.begin);
    }
}

} // namespace tensorhold
