#pragma once

#include "memory/residency/reservation.h"

namespace tensorhold
{

//! A user's handle on a Reservation, which it abandons at its end. Thread-safe.
//! Invariant: a host page stays while a part of it is pinned. The driver would go on using that page, also for the
//! next one at its address. So such a reservation outlasts its handle, until a later one ends or Pressure asks.
class OwnedReservation
{
public:
    //! The process's pool for `device` or the current GPU, or for host memory. Throws Error for another type.
    [[nodiscard]] static DevicePool& findPool(MemoryType memory, std::optional<int> device, char const* operation);

    //! As Reservation::reserve.
    OwnedReservation(DevicePool& pool, std::size_t bytes, std::optional<std::size_t> pageBytes, char const* operation);
    OwnedReservation(OwnedReservation const&) = delete;
    OwnedReservation& operator=(OwnedReservation const&) = delete;
    ~OwnedReservation();

    [[nodiscard]] detail::pool::Reservation* operator->() const noexcept
    {
        return mReservation.get();
    }

    //! Throws OutOfMemory if this is host memory, and the machine has no room for `bytes` more. The kernel grants host
    //! pages at their first touch, and would kill the process if it had none then.
    void requireHostRoom(std::size_t bytes, char const* operation) const;

    //! The first committed run of host pages in `range` that has a pinned part, or an empty one.
    [[nodiscard]] Range findPinned(Range range) const;

    [[nodiscard]] Address getBase() const noexcept
    {
        return mReservation->getAddresses().begin;
    }

    //! -1 for the host.
    [[nodiscard]] int getDevice() const noexcept
    {
        return mPool.getDevice();
    }

    [[nodiscard]] MemoryType getMemoryType() const noexcept
    {
        return getDevice() >= 0 ? MemoryType::kGPU : MemoryType::kCPU;
    }

    //! True in a forked child, which must leave it alone.
    [[nodiscard]] bool isInherited() const noexcept
    {
        return mPool.isInherited();
    }

private:
    detail::pool::Pool& mPool;
    std::shared_ptr<detail::pool::Reservation> mReservation;
};

} // namespace tensorhold
