#include "standin/memory.h"

#include "standin/capture.h"
#include "standin/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace tensorhold::standin
{

using Kind = Region::Kind;

namespace
{

//! Pinned and managed memory are the host's, of which the stand-in pretends to have this much.
constexpr std::size_t kLargestHostAllocation = std::size_t{256} << 30;

Region& addRegion(Region const& region)
{
    ++live().allocations;
    live().allocationBytes += region.bytes;
    return regions().emplace(region.address, region).first->second;
}

CUdeviceptr allocate(Kind kind, std::size_t bytes)
{
    auto& device = currentDevice();
    checkUnsafeCall();
    need(bytes <= (kind == Kind::kDEVICE ? device.freeBytes() : kLargestHostAllocation), CUDA_ERROR_OUT_OF_MEMORY);
    if (bytes == 0)
    {
        need(kind == Kind::kPINNED);
        return 0;
    }
    auto const address = addAllocation(kind, bytes, device).address;
    device.takeMemory(kind == Kind::kDEVICE ? bytes : 0);
    return address;
}

void release(CUdeviceptr address, std::initializer_list<Kind> kinds)
{
    currentDevice();
    if (address == 0)
    {
        return;
    }
    checkUnsafeCall();
    auto& region = allocationAt(address, kinds);
    if (region.kind == Kind::kPOOLED)
    {
        freeToPool(region);
        return;
    }
    // The real driver waits for the queued work too.
    region.freeIsQueued = true;
    for (auto const& device : devices())
    {
        if (region.kind != Kind::kDEVICE || region.device == &device)
        {
            await(endOf(device));
        }
    }
    region.device->usedBytes -= region.kind == Kind::kDEVICE ? region.bytes : 0;
    removeAllocation(region);
}

//! Faults the range in, as pinning does. Returns false unless all of it is writable memory. Linux before 5.14 cannot
//! check that.
bool faultInForWriting(CUdeviceptr address, std::size_t bytes)
{
    auto const offset = address % static_cast<std::size_t>(getpagesize());
    auto* const page = toPointer(address - offset);
    return madvise(page, 0, MADV_POPULATE_WRITE) != 0 || madvise(page, offset + bytes, MADV_POPULATE_WRITE) == 0;
}

template <typename T>
void store(void* destination, T value)
{
    out(static_cast<T*>(destination)) = value;
}

//! Without a region, the values are those for memory that the driver does not know.
void getAttribute(Region const* region, CUdeviceptr address, CUpointer_attribute attribute, void* value)
{
    constexpr int kNoDevice = -2;
    bool const known = region != nullptr;
    bool const managed = known && region->kind == Kind::kMANAGED;
    bool const host = known && region->isHost();
    switch (attribute)
    {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return store<unsigned int>(value, !known ? 0 : host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return store<unsigned int>(value, managed ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return store(value, known ? region->device->ordinal : kNoDevice);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        if (host && region->needsDeviceAlias(currentDevice()))
        {
            return store(value, address | kDeviceAliasBit);
        }
        return store<CUdeviceptr>(value, known ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return store(value, host || managed ? toPointer(address) : nullptr);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        if (host && region->needsDeviceAlias(*region->device))
        {
            // cuda.h does not say which of the two addresses this is, so we give the one that is harder to use.
            return store(value, region->address | kDeviceAliasBit);
        }
        return store<CUdeviceptr>(value, known ? region->address : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return store<std::size_t>(value, known ? region->bytes : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return store(value, known && region->kind == Kind::kPOOLED ? poolHandleOf(*region) : nullptr);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        need(known && region->kind == Kind::kMAPPING, CUDA_ERROR_NOT_SUPPORTED);
        return store<unsigned int>(value, static_cast<Page*>(region->owner.get())->isRdmaCapable ? 1 : 0);
    default:
        violate(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks pointer attribute " + std::to_string(attribute));
    }
}

} // namespace

std::map<CUdeviceptr, Region>& regions()
{
    return immortal<std::map<CUdeviceptr, Region>>();
}

Region* regionAt(CUdeviceptr address)
{
    auto const next = regions().upper_bound(address);
    return next != regions().begin() && address < std::prev(next)->second.end() ? &std::prev(next)->second : nullptr;
}

bool overlapsRegion(CUdeviceptr address, std::size_t bytes)
{
    auto const next = regions().lower_bound(address);
    return regionAt(address) != nullptr || (next != regions().end() && next->first - address < bytes);
}

Region& addAllocation(Kind kind, std::size_t bytes, Device& device)
{
    // A forked child shares the driver's pinned memory.
    auto const sharing = kind == Kind::kPINNED ? MAP_SHARED : MAP_PRIVATE;
    void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    need(memory != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    return addRegion({kind, toAddress(memory), bytes, &device});
}

void removeAllocation(Region const& region)
{
    if (region.kind != Kind::kREGISTERED)
    {
        munmap(toPointer(region.address), region.bytes);
    }
    --live().allocations;
    live().allocationBytes -= region.bytes;
    regions().erase(CUdeviceptr{region.address});
}

Region& allocationAt(CUdeviceptr address, std::initializer_list<Kind> kinds)
{
    auto* const region = regionAt(address);
    if (region == nullptr || region->address != address || region->freeIsQueued
        || std::ranges::find(kinds, region->kind) == kinds.end())
    {
        violate(CUDA_ERROR_INVALID_VALUE, "the address does not begin a live allocation that this function can free");
    }
    return *region;
}

} // namespace tensorhold::standin

using namespace tensorhold::standin;

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes)
{
    return call([&] { out(address) = allocate(Kind::kDEVICE, bytes); });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, std::size_t bytes, unsigned int flags)
{
    return call(
        [&]
        {
            need(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
            out(address) = allocate(Kind::kMANAGED, bytes);
        });
}

CUresult cuMemFree(CUdeviceptr address)
{
    return call([&] { release(address, {Kind::kDEVICE, Kind::kMANAGED, Kind::kPOOLED}); });
}

CUresult cuMemHostAlloc(void** address, std::size_t bytes, unsigned int flags)
{
    return call(
        [&]
        {
            need(
                (flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED)) == 0);
            out(address) = toPointer(allocate(Kind::kPINNED, bytes));
        });
}

CUresult cuMemAllocHost(void** address, std::size_t bytes)
{
    return call([&] { out(address) = toPointer(allocate(Kind::kPINNED, bytes)); });
}

CUresult cuMemFreeHost(void* address)
{
    return call([&] { release(toAddress(address), {Kind::kPINNED}); });
}

CUresult cuMemHostRegister(void* address, std::size_t bytes, unsigned int flags)
{
    return call(
        [&]
        {
            auto& device = currentDevice();
            checkUnsafeCall();
            need(address != nullptr && bytes > 0);
            need((flags & ~(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY))
                == 0);
            need(!overlapsRegion(toAddress(address), bytes), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
            need(faultInForWriting(toAddress(address), bytes));
            addRegion({Kind::kREGISTERED, toAddress(address), bytes, &device});
        });
}

CUresult cuMemHostUnregister(void* address)
{
    return call(
        [&]
        {
            need(regionAt(toAddress(address)) != nullptr, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
            release(toAddress(address), {Kind::kREGISTERED});
        });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address)
{
    return call(
        [&]
        {
            need(regionAt(address) != nullptr);
            getAttribute(regionAt(address), address, attribute, value);
        });
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute* attributes, void** values, CUdeviceptr address)
{
    return call(
        [&]
        {
            need(count > 0 && attributes != nullptr && values != nullptr);
            for (unsigned int i = 0; i < count; ++i)
            {
                getAttribute(regionAt(address), address, attributes[i], values[i]);
            }
        });
}
