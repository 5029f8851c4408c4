#include "tensorhold/device/capabilities.h"

#include "device/driver.h"

#include <dlfcn.h>

#include <array>
#include <filesystem>

namespace tensorhold
{
namespace
{

char const* remedyFor(DriverStatus::Problem problem) noexcept
{
    using Problem = DriverStatus::Problem;
    switch (problem)
    {
    case Problem::kNO_LIBRARY:
        return "Install NVIDIA driver 580 or later. In a container, pass the GPU in (docker run --gpus all).";
    case Problem::kTOO_OLD:
        return "Upgrade to NVIDIA driver 580 or later.";
    case Problem::kNO_DEVICE:
        return "Check that nvidia-smi lists a GPU and that CUDA_VISIBLE_DEVICES does not hide it.";
    case Problem::kBROKEN:
        return "Keep the toolkit's stubs folder off LD_LIBRARY_PATH, reboot if the driver was just upgraded, and "
               "check that nvidia-smi runs.";
    case Problem::kFORKED:
        return "Use the GPU from a process of its own.";
    case Problem::kNONE:
        break;
    }
    return "";
}

std::string driverPath()
{
    Dl_info info{};
    if (dladdr(reinterpret_cast<void*>(driver().init), &info) == 0)
    {
        return {};
    }
    std::error_code ignored;
    return std::filesystem::canonical(info.dli_fname, ignored);
}

DeviceCapabilities describeDevice(int device)
{
    auto const attribute = [device](CUdevice_attribute name)
    {
        int value = 0;
        check(driver().deviceGetAttribute(&value, name, device), "cuDeviceGetAttribute");
        return value;
    };
    std::array<char, 256> name{};
    check(driver().deviceGetName(name.data(), static_cast<int>(name.size() - 1), device), "cuDeviceGetName");
    std::size_t totalBytes = 0;
    check(driver().deviceTotalMem(&totalBytes, device), "cuDeviceTotalMem");
    return {name.data(), totalBytes, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
        attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0,
        attribute(CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED) != 0};
}

} // namespace

Capabilities getCapabilities()
{
    auto const& status = driverStatus();
    Capabilities result{status.detail, remedyFor(status.problem), status.version, {}, {}};
    if (status.problem == DriverStatus::Problem::kNONE)
    {
        result.libraryPath = driverPath();
        for (int device = 0; device < status.deviceCount; ++device)
        {
            result.devices.push_back(describeDevice(device));
        }
    }
    return result;
}

} // namespace tensorhold
