#include "standin/device.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace tensorhold::standin
{
namespace
{

thread_local Device* tCurrent = nullptr;

std::size_t numberFrom(char const* variable, std::size_t otherwise)
{
    char const* const text = std::getenv(variable);
    if (text == nullptr)
    {
        return otherwise;
    }
    char* end = nullptr;
    auto const number = std::strtoull(text, &end, 10);
    if (end == text || *end != '\0')
    {
        std::fprintf(stderr, "[stand-in driver] %s must be a whole number\n", variable);
        std::abort();
    }
    return number;
}

int attributeOf(Device const& device, CUdevice_attribute attribute)
{
    switch (attribute)
    {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        return device.virtualMemory ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        return device.virtualMemory && settings().rdma != Settings::kABSENT ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        return device.virtualMemory && settings().fabric != Settings::kABSENT ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        return device.memoryPools ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
        return device.hostPointers ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED:
        return settings().multicast != Settings::kABSENT ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return static_cast<int>(settings().capability / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return static_cast<int>(settings().capability % 10);
    default:
        need(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
        return 0;
    }
}

} // namespace

Settings::Settings()
    : version{static_cast<int>(numberFrom("TENSORHOLD_STANDIN_VERSION", CUDA_VERSION))}
    , deviceCount{std::min(numberFrom("TENSORHOLD_STANDIN_DEVICES", 2), kMostDevices)}
    , memoryBytes{numberFrom("TENSORHOLD_STANDIN_MEMORY_MIB", 65536) << 20}
    , virtualMemory{numberFrom("TENSORHOLD_STANDIN_VIRTUAL_MEMORY", 1) != 0}
    , memoryPools{numberFrom("TENSORHOLD_STANDIN_MEMORY_POOLS", 1) != 0}
    , hostPointers{numberFrom("TENSORHOLD_STANDIN_HOST_POINTERS", 1) != 0}
    , multicast{static_cast<Support>(numberFrom("TENSORHOLD_STANDIN_MULTICAST", kABSENT))}
    , fabric{static_cast<Support>(numberFrom("TENSORHOLD_STANDIN_FABRIC", kABSENT))}
    , rdma{static_cast<Support>(numberFrom("TENSORHOLD_STANDIN_RDMA", kPRESENT))}
    , islandSize{std::max<std::size_t>(numberFrom("TENSORHOLD_STANDIN_ISLAND", kMostDevices), 1)}
    , peerAtomics{numberFrom("TENSORHOLD_STANDIN_PEER_ATOMICS", 1) != 0}
    , capability{numberFrom("TENSORHOLD_STANDIN_CAPABILITY", 90)}
    , loadsPtx{numberFrom("TENSORHOLD_STANDIN_PTX", 1) != 0}
{
    if (char const* const name = std::getenv("TENSORHOLD_STANDIN_OMIT"))
    {
        omitted = name;
    }
}

Settings const& settings()
{
    return immortal<Settings>();
}

void Device::setTraits(std::optional<DeviceTraits> const& traits)
{
    virtualMemory = traits ? traits->virtualMemory : settings().virtualMemory;
    memoryPools = traits ? traits->memoryPools : settings().memoryPools;
    hostPointers = traits ? traits->hostPointers : settings().hostPointers;
    totalBytes = traits && traits->freeBytes ? usedBytes + *traits->freeBytes : settings().memoryBytes;
}

void Device::takeMemory(std::size_t bytes)
{
    need(bytes <= freeBytes(), CUDA_ERROR_OUT_OF_MEMORY);
    usedBytes += bytes;
}

std::vector<Device>& devices()
{
    auto& all = immortal<std::vector<Device>>();
    while (all.size() < settings().deviceCount)
    {
        all.push_back({static_cast<int>(all.size())});
        all.back().setTraits(std::nullopt);
    }
    return all;
}

Device& deviceAt(int ordinal)
{
    need(static_cast<std::size_t>(ordinal) < devices().size(), CUDA_ERROR_INVALID_DEVICE);
    return devices()[ordinal];
}

Device& deviceAt(CUmemLocation const& location)
{
    need(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    return deviceAt(location.id);
}

Device& deviceOf(CUcontext context)
{
    if (context == nullptr)
    {
        return currentDevice();
    }
    auto const found = std::ranges::find(devices(), context, &Device::context);
    if (found == devices().end())
    {
        violate(CUDA_ERROR_INVALID_CONTEXT, "the handle is not a context");
    }
    return *found;
}

Device& currentDevice()
{
    need(tCurrent != nullptr, CUDA_ERROR_INVALID_CONTEXT);
    return *tCurrent;
}

} // namespace tensorhold::standin

using namespace tensorhold::standin;

CUresult cuInit(unsigned int flags)
{
    return call(
        [&]
        {
            need(flags == 0);
            need(!devices().empty(), CUDA_ERROR_NO_DEVICE);
            start();
        });
}

CUresult cuDeviceGetCount(int* count)
{
    return call([&] { out(count) = static_cast<int>(devices().size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal)
{
    return call([&] { out(device) = deviceAt(ordinal).ordinal; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device)
{
    return call(
        [&]
        {
            need(length > 0);
            std::snprintf(&out(name), length, "Stand-in GPU %d", deviceAt(device).ordinal);
        });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device)
{
    return call([&] { out(uuid) = {{'s', static_cast<char>(deviceAt(device).ordinal)}}; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device)
{
    return call([&] { out(value) = attributeOf(deviceAt(device), attribute); });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device)
{
    return call([&] { out(bytes) = deviceAt(device).totalBytes; });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer)
{
    return call([&] { out(can) = deviceAt(device).hasPathTo(deviceAt(peer)) && device != peer ? 1 : 0; });
}

CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice device, CUdevice peer)
{
    return call(
        [&]
        {
            need(device != peer, CUDA_ERROR_INVALID_DEVICE);
            need(attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED);
            out(value) = deviceAt(device).hasPathTo(deviceAt(peer)) && settings().peerAtomics ? 1 : 0;
        });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device)
{
    return call(
        [&]
        {
            out(context) = deviceAt(device).context();
            deviceAt(device).isStarted = true;
        });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int* flags, int* isActive)
{
    return call(
        [&]
        {
            out(isActive) = deviceAt(device).isStarted ? 1 : 0;
            out(flags) = 0;
        });
}

CUresult cuCtxGetCurrent(CUcontext* context)
{
    return call([&] { out(context) = tCurrent != nullptr ? tCurrent->context() : nullptr; });
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    return call([&] { tCurrent = context != nullptr ? &deviceOf(context) : nullptr; });
}

CUresult cuCtxGetDevice(CUdevice* device)
{
    return call([&] { out(device) = currentDevice().ordinal; });
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context)
{
    return call([&] { out(device) = deviceOf(context).ordinal; });
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned int flags)
{
    return call(
        [&]
        {
            auto& device = currentDevice();
            auto const peer = deviceOf(peerContext).ordinal;
            need(flags == 0);
            need(peer != device.ordinal && device.hasPathTo(deviceAt(peer)), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
            need(!device.peers[peer], CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
            device.peers.set(peer);
        });
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total)
{
    return call(
        [&]
        {
            auto const& device = currentDevice();
            out(free) = device.freeBytes();
            out(total) = device.totalBytes;
        });
}
