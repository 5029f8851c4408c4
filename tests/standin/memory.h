#pragma once

#include "standin/device.h"

#include <map>

namespace tensorhold::standin
{

//! Marks the second address that registered memory has on a device without host pointers. No real address has this bit.
inline constexpr CUdeviceptr kDeviceAliasBit = CUdeviceptr{1} << 60;

//! Addresses that the driver knows: an allocation, a registration or one mapping.
struct Region
{
    enum class Kind
    {
        kDEVICE,
        kPOOLED,
        kMAPPING,
        kMANAGED,
        kPINNED,
        kREGISTERED
    };

    Kind kind{};
    CUdeviceptr address{};
    std::size_t bytes{};
    Device* device{};
    std::shared_ptr<void> owner{}; //!< A mapping's page, or a pooled allocation's pool.
    bool isMulticast{};
    DeviceSet readers{}; //!< For a mapping, the devices that may read it.
    DeviceSet writers{};
    bool freeIsQueued{};
    std::uint64_t createdAt = nextSerial();

    [[nodiscard]] bool isHost() const noexcept
    {
        return kind == Kind::kPINNED || kind == Kind::kREGISTERED;
    }

    //! Whether kernels of `user` must address it with kDeviceAliasBit set.
    [[nodiscard]] bool needsDeviceAlias(Device const& user) const noexcept
    {
        return kind == Kind::kREGISTERED && !user.hostPointers;
    }

    [[nodiscard]] CUdeviceptr end() const noexcept
    {
        return address + bytes;
    }
};

[[nodiscard]] std::map<CUdeviceptr, Region>& regions();
//! Null if no region contains `address`.
[[nodiscard]] Region* regionAt(CUdeviceptr address);
[[nodiscard]] bool overlapsRegion(CUdeviceptr address, std::size_t bytes);
[[nodiscard]] bool isReserved(CUdeviceptr address);

//! Adds a region of fresh memory, which costs nothing until it is touched. Does not charge the device.
Region& addAllocation(Region::Kind kind, std::size_t bytes, Device& device);
void removeAllocation(Region const& region);
//! Refuses unless `address` begins a live allocation of one of these kinds.
[[nodiscard]] Region& allocationAt(CUdeviceptr address, std::initializer_list<Region::Kind> kinds);

//! For cuMemFree of a pool's memory.
void freeToPool(Region& region);
[[nodiscard]] CUmemoryPool poolHandleOf(Region const& region);
//! What the driver does at each synchronisation.
void trimPoolsToThresholds();

[[nodiscard]] inline void* toPointer(CUdeviceptr address) noexcept
{
    return reinterpret_cast<void*>(address);
}

[[nodiscard]] inline CUdeviceptr toAddress(void const* pointer) noexcept
{
    return reinterpret_cast<CUdeviceptr>(pointer);
}

} // namespace tensorhold::standin
