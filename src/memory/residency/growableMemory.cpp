#include "tensorhold/memory/growableMemory.h"

#include "core/fail.h"
#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "memory/pages/hostPages.h"
#include "memory/residency/ownedReservation.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/memory/memoryCounters.h"
#include "tensorhold/memory/sleep.h"

#include <mutex>
#include <set>

namespace tensorhold
{

//! Invariant: the reservation is committed from its start to the end of the longest lease, and has one page at least.
//! It has more only if those were pinned at a shrink.
class GrowableMemory::State
{
public:
    using Leases = std::multiset<std::size_t>;

    State(std::size_t most, DevicePool& pool)
        : reservation{pool, most, std::nullopt, "GrowableMemory"}
        , maxBytes{most}
    {
        Pressure::retryIfShort(shortageOn(pool.getDevice()), [this] { growTo(0, "growable"); });
    }

    Leases::iterator add(std::size_t bytes)
    {
        if (reservation.isInherited())
        {
            failForked("resize");
        }
        std::scoped_lock const guard{mMutex};
        if (auto const more = subtractOrZero(bytes, getLongest()); more != 0)
        {
            reservation.requireHostRoom(more, "resize");
            growTo(bytes, "resize");
            MemoryCounters::getInstance().allocate(reservation.getMemoryType(), more);
        }
        return mLeases.insert(bytes);
    }

    void remove(Leases::iterator lease)
    {
        if (reservation.isInherited())
        {
            return;
        }
        std::scoped_lock const guard{mMutex};
        auto const before = getLongest();
        mLeases.erase(lease);
        if (auto const longest = getLongest(); longest < before)
        {
            MemoryCounters::getInstance().deallocate(reservation.getMemoryType(), before - longest);
            Range tail{roundUp(getStart(longest).end, hostPageSize()), reservation->getAddresses().end};
            // Pinned pages go at a later shrink, or with the reservation.
            tail.begin = reservation.findPinned(tail).empty() ? tail.begin : tail.end;
            reservation->decommit({&tail, 1}, detail::pool::Reservation::Cause::kDROPPED, longest);
        }
    }

    OwnedReservation reservation;
    std::size_t maxBytes;

private:
    [[nodiscard]] std::size_t getLongest() const noexcept
    {
        return mLeases.empty() ? 0 : *mLeases.rbegin();
    }

    //! The addresses that a lease of `bytes` needs.
    [[nodiscard]] Range getStart(std::size_t bytes) const noexcept
    {
        return {reservation.getBase(), reservation.getBase() + std::max<std::size_t>(bytes, 1)};
    }

    void growTo(std::size_t bytes, char const* operation)
    {
        ProfilerRange const range{"grow in place"};
        auto const start = getStart(bytes);
        reservation->commit({&start, 1}, operation, bytes);
    }

    std::mutex mMutex;
    Leases mLeases;
};

GrowableMemory::GrowableMemory(std::size_t maxBytes, MemoryType memory, std::optional<int> device)
    : GrowableMemory{maxBytes, OwnedReservation::findPool(memory, device, "GrowableMemory")}
{
}

GrowableMemory::GrowableMemory(std::size_t maxBytes, DevicePool& pool)
    : mState{std::make_shared<State>(maxBytes, pool)}
{
}

GrowableMemory::Lease GrowableMemory::lease(std::size_t bytes) const
{
    if (bytes > mState->maxBytes)
    {
        fail("GrowableMemory: {} bytes are above the reserved maximum of {}", bytes, mState->maxBytes);
    }
    checkAwake("resizing", data());
    auto const lease = Pressure::retryIfShort(shortageOn(getDevice()), [&] { return mState->add(bytes); });
    return {data(),
        [state = mState, lease](void const* /*same*/) mutable
        {
            detail::logFailure([&] { state->remove(lease); });
            state.reset();
        }};
}

void* GrowableMemory::data() const noexcept
{
    return toPointer(mState->reservation.getBase());
}

std::size_t GrowableMemory::getMaxBytes() const noexcept
{
    return mState->maxBytes;
}

MemoryType GrowableMemory::getMemoryType() const noexcept
{
    return mState->reservation.getMemoryType();
}

int GrowableMemory::getDevice() const noexcept
{
    return mState->reservation.getDevice();
}

} // namespace tensorhold
