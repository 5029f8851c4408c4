#pragma once

#include "standin/memory.h"

#include <sys/mman.h>
#include <unistd.h>

namespace tensorhold::standin
{

enum class Use
{
    kCOPY_FROM,
    kCOPY_TO,
    kREAD, //!< kREAD and kWRITE are accesses by a kernel.
    kWRITE
};

inline bool allows(Region const& region, Device const& device, Use use)
{
    switch (region.kind)
    {
    case Region::Kind::kMAPPING:
        return (use == Use::kCOPY_FROM || use == Use::kREAD ? region.readers : region.writers)[device.ordinal];
    case Region::Kind::kDEVICE:
    case Region::Kind::kPOOLED:
        // The driver stages a copy between devices that are not peers.
        return use < Use::kREAD || region.device == &device || device.peers[region.device->ordinal];
    default:
        return true;
    }
}

//! Bytes that a device is to touch. Checked when the work is queued, and again when it runs.
class Operand
{
public:
    Operand(Device const& device, CUdeviceptr address, std::size_t bytes, Use use)
        : mDevice{device}
        , mAddress{address & ~kDeviceAliasBit}
        , mIsDeviceAlias{address != mAddress}
        , mBytes{bytes}
        , mUse{use}
        , mPageable{use < Use::kREAD && regionAt(address) == nullptr && !isReserved(address)}
    {
        static_cast<void>(checked(nextSerial()));
    }

    [[nodiscard]] bool isPageable() const noexcept
    {
        return mPageable;
    }

    [[nodiscard]] bool isHost() const
    {
        return mPageable || regionAt(mAddress)->isHost();
    }

    [[nodiscard]] void* checked(std::uint64_t queuedAt) const
    {
        if (mPageable)
        {
            auto const lead = mAddress % getpagesize();
            rule(mAddress + mBytes > mAddress && msync(toPointer(mAddress - lead), lead + mBytes, MS_ASYNC) == 0,
                "are not mapped");
            return toPointer(mAddress);
        }
        for (auto next = mAddress; next - mAddress < mBytes;)
        {
            auto const* const region = regionAt(next);
            rule(region != nullptr, "are not mapped");
            rule(region->createdAt < queuedAt, "were unmapped while the work was queued");
            rule(!region->isMulticast, "are at a multicast address, which only multimem may use");
            rule(allows(*region, mDevice, mUse), "are not accessible");
            rule(mUse < Use::kREAD || mIsDeviceAlias == region->needsDeviceAlias(mDevice),
                "are not at the address that kernels have for them");
            rule(region->kind == Region::Kind::kMAPPING || (next == mAddress && mBytes <= region->end() - next),
                "run past their allocation");
            next = region->end();
        }
        return toPointer(mAddress);
    }

private:
    void rule(bool holds, char const* breach) const
    {
        if (!holds)
        {
            violate(CUDA_ERROR_INVALID_VALUE,
                describeRange(mAddress, mBytes) + ", used by device " + std::to_string(mDevice.ordinal) + ", "
                    + breach);
        }
    }

    Device const& mDevice;
    CUdeviceptr mAddress;
    bool mIsDeviceAlias;
    std::size_t mBytes;
    Use mUse;
    bool mPageable;
};

} // namespace tensorhold::standin
