#pragma once

#include "interop/framework/device.h"
#include "interop/framework/streams.h"
#include "memory/runtime/pressure.h"

namespace tensorhold::detail::framework
{

//! A GpuAllocator's devices and live allocations, and the way from a request to its memory and back.
//!
//! An ordinary allocation on a lasting stream goes straight to the device's pool, whose record of the block has all
//! that there is to know of it. `mutex` guards the rest. It is taken before a DevicePool's lock, and is never held
//! while the host waits for the device, a source is called, or room is made.
class AllocatorState
{
public:
    AllocatorState(GpuAllocator::CurrentStream currentStream, GpuAllocator::PoolOfDevice poolOfDevice);

    //! Adds `added`, if any, to the process's allocators, and returns those that still exist.
    static std::vector<std::shared_ptr<AllocatorState>> listAll(std::shared_ptr<AllocatorState> const& added = nullptr);

    [[nodiscard]] Lock lock(char const* operation)
    {
        refuseIfInherited(operation);
        return Lock{mutex};
    }

    // As in GpuAllocator. These take the lock if they need it.
    [[nodiscard]] Allocation allocate(std::size_t bytes, Stream stream, std::shared_ptr<void> context);
    [[nodiscard]] Allocation allocateAt(void* address, std::size_t bytes, Stream stream, std::shared_ptr<void> context);
    Allocation free(void* address);
    [[nodiscard]] void* allocateIfHit(std::size_t bytes, Stream stream);
    [[nodiscard]] bool freeIfHit(void* address);

    //! The relief that Pressure runs.
    bool makeRoom(Shortage const& shortage);

    // The caller of these has the lock.

    [[nodiscard]] Device& deviceAt(int index);

    //! The ordinary allocation without a record in `table` that contains `address`, or one without an address.
    [[nodiscard]] Allocation findNoted(void const* address);

    std::mutex mutex;
    Streams streams;
    LiveAllocations table;
    std::map<int, std::unique_ptr<Device>> devices; //!< None is ever removed.

private:
    static constexpr std::size_t kMostQuickDevices = 64;

    [[nodiscard]] Device* findDeviceQuickly(int index) const noexcept;
    [[nodiscard]] Allocation allocateWithLock(Allocation const& request);
    [[nodiscard]] Allocation freeWithLock(void* address);

    //! Serves an ordinary request from a private pool that lends its free memory.
    [[nodiscard]] std::optional<Allocation> borrow(Device& device, Allocation const& request);
    //! After a first failure: borrows, or makes room and tries again.
    [[nodiscard]] Allocation allocateWhenShort(Allocation const& request);

    GpuAllocator::CurrentStream mCurrentStream;
    GpuAllocator::PoolOfDevice mPoolOfDevice;
    std::array<std::atomic<Device*>, kMostQuickDevices> mByIndex{};
    std::array<std::atomic<Device*>, kMostQuickDevices + 1> mByAge{}; //!< It ends with a null.
};

} // namespace tensorhold::detail::framework
