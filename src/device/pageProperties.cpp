#include "device/pageProperties.h"

#include "core/fail.h"
#include "device/call.h"

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace tensorhold
{
namespace
{

//! Makes a driver call when the result is destroyed.
template <typename Function, typename... Args>
std::shared_ptr<void> callAtEnd(int device, char const* name, Function function, Args... args)
{
    return {nullptr, [=](void*) { cleanUp([&] { callOn(device, name, function, args...); }); }};
}

//! Throws unless such a page can be made usable. Without an IMEX channel, as in most containers, the driver refuses to
//! create a page with a fabric handle. On WSL2 it creates and maps an RDMA page, and then refuses access to it.
void tryPage(int device, CUmemAllocationProp const& properties, std::size_t bytes)
{
    CUmemGenericAllocationHandle page{};
    callOn(device, "cuMemCreate", driver().memCreate, &page, bytes, &properties, 0);
    auto const release = callAtEnd(device, "cuMemRelease", driver().memRelease, page);
    CUdeviceptr address{};
    callOn(device, "cuMemAddressReserve", driver().memAddressReserve, &address, bytes, bytes, 0, 0);
    auto const unreserve = callAtEnd(device, "cuMemAddressFree", driver().memAddressFree, address, bytes);
    callOn(device, "cuMemMap", driver().memMap, address, bytes, 0, page, 0);
    auto const unmap = callAtEnd(device, "cuMemUnmap", driver().memUnmap, address, bytes);
    auto const access = readWriteFor(device);
    callOn(device, "cuMemSetAccess", driver().memSetAccess, address, bytes, &access, 1);
}

CUmemAllocationProp findBestProperties(int device, std::size_t granularity)
{
    bool hasFabric = hasAttribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, device);
    bool hasRdma = hasAttribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device);
    for (auto const basic = basicPageProperties(device);;)
    {
        auto properties = basic;
        properties.requestedHandleTypes = static_cast<CUmemAllocationHandleType>(
            basic.requestedHandleTypes | (hasFabric ? CU_MEM_HANDLE_TYPE_FABRIC : CU_MEM_HANDLE_TYPE_NONE));
        properties.allocFlags.gpuDirectRDMACapable = hasRdma ? 1 : 0;
        try
        {
            tryPage(device, properties, granularity);
            return properties;
        }
        catch (OutOfMemory const&)
        {
            throw; // A full device says nothing about the properties.
        }
        catch (Error const& error)
        {
            if (!hasFabric && !hasRdma)
            {
                throw;
            }
            logMessage(LogLevel::kINFO,
                formatText(
                    "device {} goes on without {}: {}", device, hasFabric ? "fabric handles" : "RDMA", error.what()));
            // Fabric handles are given up first, since they are refused far more often.
            hasRdma = hasRdma && hasFabric;
            hasFabric = false;
        }
    }
}

} // namespace

CUmemAllocationProp basicPageProperties(int device)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    if (hasAttribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, device))
    {
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    return properties;
}

CUmemAllocationProp bestPageProperties(int device, std::size_t granularity)
{
    static_cast<void>(driver()); // Throws in a forked child, where the lock may be held for good.
    static std::mutex mutex;
    static auto& known = *new std::vector<std::optional<CUmemAllocationProp>>(driverStatus().deviceCount);
    std::scoped_lock const lock{mutex};
    auto& properties = known[device];
    if (!properties)
    {
        properties = findBestProperties(device, granularity);
    }
    return *properties;
}

} // namespace tensorhold
