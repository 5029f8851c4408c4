#pragma once

#include "device/capture.h"
#include "device/context.h"

namespace tensorhold
{

//! Calls the driver with `device` current, and without harm to a capture in progress.
template <typename Function, typename... Args>
void callOn(int device, char const* name, Function function, Args... args)
{
    DeviceGuard const guard{device};
    RelaxedCapture const relaxed;
    check(function(args...), name);
}

[[nodiscard]] inline bool hasAttribute(CUdevice_attribute attribute, int device)
{
    int value = 0;
    check(driver().deviceGetAttribute(&value, attribute, device), "cuDeviceGetAttribute");
    return value != 0;
}

//! Whether `device` can be given access to the memory of `owner`, which may be itself.
[[nodiscard]] inline bool canReach(int device, int owner)
{
    int isPeer = 0;
    if (device != owner)
    {
        check(driver().deviceCanAccessPeer(&isPeer, device, owner), "cuDeviceCanAccessPeer");
    }
    return device == owner || isPeer != 0;
}

[[nodiscard]] inline CUmemAccessDesc readWriteFor(int device)
{
    return {{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

} // namespace tensorhold
