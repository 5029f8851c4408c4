#pragma once

#include "standin/state.h"

#include <bitset>

namespace tensorhold::standin
{

inline constexpr std::size_t kMostDevices = 16;
using DeviceSet = std::bitset<kMostDevices>;

//! What the environment asks for, as docs/design/stand-in.md lists it. Needs no lock.
struct Settings
{
    enum Support
    {
        kABSENT,
        kPRESENT,
        kFAULTY //!< Advertised, but it does not work.
    };

    Settings();

    int version;
    std::size_t deviceCount;
    std::size_t memoryBytes;
    bool virtualMemory;
    bool memoryPools;
    bool hostPointers;
    Support multicast;
    Support fabric;
    Support rdma;
    std::size_t islandSize; //!< Each run of this many consecutive devices are peers of each other.
    bool peerAtomics;
    std::size_t capability; //!< 90 for 9.0.
    bool loadsPtx;
    std::string omitted;
};

[[nodiscard]] Settings const& settings();

//! A device and its primary context, which is the only kind.
struct Device
{
    int ordinal{};
    std::size_t totalBytes{};
    std::size_t usedBytes{};
    bool virtualMemory{};
    bool memoryPools{};
    bool hostPointers{};
    bool isStarted{};  //!< Its primary context has been retained.
    DeviceSet peers{}; //!< Those whose allocations it may use.

    void setTraits(std::optional<DeviceTraits> const& traits);
    //! Counts `bytes` as used, or fails the current driver call if the device has less free.
    void takeMemory(std::size_t bytes);

    [[nodiscard]] std::size_t freeBytes() const noexcept
    {
        return totalBytes > usedBytes ? totalBytes - usedBytes : 0;
    }

    //! Whether the two devices can be peers. A device has a path to itself.
    [[nodiscard]] bool hasPathTo(Device const& other) const
    {
        return ordinal / settings().islandSize == other.ordinal / settings().islandSize;
    }

    [[nodiscard]] CUcontext context() noexcept
    {
        return reinterpret_cast<CUcontext>(this);
    }
};

[[nodiscard]] std::vector<Device>& devices();
[[nodiscard]] Device& deviceAt(int ordinal);
[[nodiscard]] Device& deviceAt(CUmemLocation const& location);
//! Null means the current context.
[[nodiscard]] Device& deviceOf(CUcontext context);
//! Refuses if the thread has no context.
Device& currentDevice();

} // namespace tensorhold::standin
