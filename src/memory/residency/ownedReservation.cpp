#include "memory/residency/ownedReservation.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "device/context.h"
#include "memory/pages/hostPages.h"
#include "memory/pool/owners.h"
#include "memory/runtime/pinnedRange.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/byteSize.h"

#include <list>

namespace tensorhold
{
namespace
{

auto reserveOrWait(
    detail::pool::Pool& pool, std::size_t bytes, std::optional<std::size_t> pageBytes, char const* operation)
{
    try
    {
        return detail::pool::Reservation::reserve(pool, bytes, pageBytes, operation);
    }
    catch (OutOfMemory const&)
    {
        // Reservations that are gone keep their addresses until the work on their pages is done.
        pool.settle(operation);
    }
    return detail::pool::Reservation::reserve(pool, bytes, pageBytes, operation);
}

Range findPinnedRun(detail::pool::Reservation const& reservation, Range range)
{
    auto const runs = reservation.listCommittedIn(range);
    auto const pinned = std::ranges::find_if(runs, hasPinnedPart);
    return pinned != runs.end() ? *pinned : Range{};
}

//! The host reservations whose handles ended while a part was pinned.
class PinnedLeftovers
{
public:
    static PinnedLeftovers& get()
    {
        static auto& leftovers = *[]
        {
            Pressure::add(Pressure::Stage::kFREED,
                [](Shortage const& shortage)
                { return shortage.memory != MemoryType::kGPU && get().abandonUnpinned(); });
            return new PinnedLeftovers;
        }();
        return leftovers;
    }

    void add(detail::pool::Pool& pool, std::shared_ptr<detail::pool::Reservation> reservation)
    {
        std::scoped_lock const guard{forkSafeMutex<PinnedLeftovers>()};
        mLeftovers.push_back({pool.weak_from_this(), std::move(reservation)});
    }

    //! True if there were any.
    bool abandonUnpinned()
    {
        std::unique_lock guard{forkSafeMutex<PinnedLeftovers>()};
        auto leftovers = std::exchange(mLeftovers, {});
        guard.unlock();
        auto const abandoned = leftovers.remove_if(abandonIfUnpinned);
        guard.lock();
        mLeftovers.splice(mLeftovers.end(), leftovers);
        return abandoned != 0;
    }

private:
    struct Leftover
    {
        std::weak_ptr<detail::pool::Pool> pool;
        std::shared_ptr<detail::pool::Reservation> reservation;
    };

    //! False if it has to stay for another try.
    static bool abandonIfUnpinned(Leftover const& leftover) noexcept
    {
        auto const pool = leftover.pool.lock();
        auto& reservation = *leftover.reservation;
        bool isGone = !pool || pool->isInherited();
        detail::logFailure(
            [&]
            {
                if (!isGone && findPinnedRun(reservation, reservation.getAddresses()).empty())
                {
                    isGone = true;
                    reservation.abandon();
                }
            });
        return isGone;
    }

    std::list<Leftover> mLeftovers;
};

} // namespace

DevicePool& OwnedReservation::findPool(MemoryType memory, std::optional<int> device, char const* operation)
{
    if (memory == MemoryType::kGPU)
    {
        checkDevice(device.value_or(0), operation);
        return DevicePool::forDevice(device ? *device : ensureContext());
    }
    if (memory != MemoryType::kCPU)
    {
        // Pinned memory would need a registration for each piece, and one transfer may not span two.
        fail("{}: only GPU and CPU memory can gain pages in place, not {}", operation, getMemoryTypeName(memory));
    }
    return detail::pool::processHostPool();
}

OwnedReservation::OwnedReservation(
    DevicePool& pool, std::size_t bytes, std::optional<std::size_t> pageBytes, char const* operation)
    : mPool{detail::pool::Pool::of(pool)}
    , mReservation{reserveOrWait(mPool, bytes, pageBytes, operation)}
{
}

OwnedReservation::~OwnedReservation()
{
    if (isInherited())
    {
        return;
    }
    if (getDevice() >= 0)
    {
        detail::logFailure([this] { mReservation->abandon(); });
        return;
    }
    detail::logFailure(
        [this]
        {
            PinnedLeftovers::get().add(mPool, mReservation);
            PinnedLeftovers::get().abandonUnpinned();
        });
}

Range OwnedReservation::findPinned(Range range) const
{
    return getDevice() < 0 ? findPinnedRun(*mReservation, range) : Range{};
}

void OwnedReservation::requireHostRoom(std::size_t bytes, char const* operation) const
{
    if (getDevice() >= 0 || !isHostCheckDue(bytes))
    {
        return;
    }
    if (auto const shortage = describeHostShortage(bytes); !shortage.empty())
    {
        fail<OutOfMemory>(
            "{}: out of memory for {} bytes ({}) of CPU memory: {}", operation, bytes, formatByteSize(bytes), shortage);
    }
}

} // namespace tensorhold
