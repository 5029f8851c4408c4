#pragma once

#include "device/driver.h"

#include <vector>

namespace tensorhold
{

//! Throws Error, naming `operation`, unless `device` is a GPU of this machine.
void checkDevice(int device, std::string_view operation);

//! The device's primary context, retained for the life of the process.
[[nodiscard]] CUcontext primaryContext(int device);

//! The devices whose primary context has been asked for. Does not load the driver, and is empty once that is closed.
[[nodiscard]] std::vector<int> listUsedDevices();

//! Those, and the devices that other libraries in the process have started. Work on any of them can reach a GPU's
//! memory, by a peer copy. Empty if the library has used none.
[[nodiscard]] std::vector<int> listStartedDevices();

//! Gives a thread without a context device 0's, as the CUDA runtime does, and returns the current device.
int ensureContext();

//! Returns the stream's device, without invalidating a capture on the stream.
[[nodiscard]] int deviceOfStream(CUstream stream);

//! Makes a device's primary context current for a scope.
class DeviceGuard
{
public:
    explicit DeviceGuard(int device);
    DeviceGuard(DeviceGuard const&) = delete;
    DeviceGuard& operator=(DeviceGuard const&) = delete;
    ~DeviceGuard();

private:
    CUcontext mPrevious{};
    bool mSwitched{};
};

} // namespace tensorhold
