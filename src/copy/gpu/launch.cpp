#include "copy/gpu/launch.h"

#include "core/fail.h"
#include "device/call.h"
#include "tensorhold/copy/copy.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

extern "C" __attribute__((visibility("hidden"))) char const tensorholdFatbin[]; // NOLINT(modernize-avoid-c-arrays)

namespace tensorhold
{
namespace
{

//! The thread blocks of a kernel that copies between the host and the GPU. Each has 16 KiB in flight.
constexpr std::uint32_t kBlocksOnLink = 32;

//! The kernels on one device. Never unloaded.
struct Module
{
    std::mutex mutex;
    std::atomic<bool> isLoaded{};
    CUmodule handle{};
    std::array<CUfunction, kernels::kNames.size()> functions{};
};

//! The device must be current.
Module const& moduleOf(int device)
{
    static auto& modules = *new std::vector<Module>(driverStatus().deviceCount);
    auto& module = modules[device];
    if (!module.isLoaded.load(std::memory_order_acquire))
    {
        std::scoped_lock const lock{module.mutex};
        RelaxedCapture const relaxed;
        if (module.handle == nullptr)
        {
            check(driver().moduleLoadData(&module.handle, tensorholdFatbin), "cuModuleLoadData of the copy kernels");
        }
        for (std::size_t index = 0; index < module.functions.size(); ++index)
        {
            if (auto& function = module.functions[index]; function == nullptr)
            {
                check(driver().moduleGetFunction(&function, module.handle, kernels::kNames[index]),
                    "cuModuleGetFunction");
            }
        }
        module.isLoaded.store(true, std::memory_order_release);
    }
    return module;
}

std::byte* toKernelAddress(std::byte const* address)
{
    unsigned int type = 0;
    CUdeviceptr onDevice{};
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    std::array<void*, attributes.size()> values{&type, &onDevice};
    check(driver().pointerGetAttributes(attributes.size(), attributes.data(), values.data(), toDevicePointer(address)),
        "cuPointerGetAttributes");
    if (type == CU_MEMORYTYPE_HOST && onDevice == 0)
    {
        fail("the pinned memory at {} was registered in a way that kernels cannot reach; use a PinGuard",
            static_cast<void const*>(address));
    }
    return static_cast<std::byte*>(toPointer(type == CU_MEMORYTYPE_HOST ? onDevice : toDevicePointer(address)));
}

} // namespace

bool needsKernelAddresses(Reach reach, StreamScope const& scope)
{
    return reach == Reach::kLINK
        && !hasAttribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, scope.getDevice());
}

kernels::Ends toKernelAddresses(kernels::Ends ends)
{
    return {toKernelAddress(ends.source), toKernelAddress(ends.destination)};
}

void loadCopyKernels(int device)
{
    checkDevice(device, "loadCopyKernels");
    DeviceGuard const guard{device};
    static_cast<void>(moduleOf(device));
}

void launchErased(
    std::size_t kernel, void const* arguments, std::uint32_t blocks, Reach reach, StreamScope const& scope)
{
    auto* parameter = const_cast<void*>(arguments);
    auto const grid = reach == Reach::kLINK ? std::min(blocks, kBlocksOnLink) : blocks;
    check(driver().launchKernel(moduleOf(scope.getDevice()).functions[kernel], grid, 1, 1, kernels::kThreads, 1, 1, 0,
              scope.get(), &parameter, nullptr),
        "cuLaunchKernel");
}

} // namespace tensorhold
