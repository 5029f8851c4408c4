#include "tensorhold/memory/pointerInfo.h"

#include "device/driver.h"
#include "memory/peerRanges.h"
#include "memory/pinnedRange.h"

#include <array>

namespace tensorhold
{

PointerInfo getPointerInfo(void const* address)
{
    constexpr PointerInfo kPageable{MemoryType::kCPU, -1};
    if (address == nullptr || driverStatus().deviceCount == 0)
    {
        return kPageable;
    }

    // Unlike the call for one attribute, this one succeeds for memory that the driver does not know.
    unsigned int type = 0;
    unsigned int isManaged = 0;
    int device = -1;
    std::array attributes{
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, attributes.size()> values{&type, &isManaged, &device};
    auto const result
        = driver().pointerGetAttributes(attributes.size(), attributes.data(), values.data(), toDevicePointer(address));
    if (result == CUDA_ERROR_DEINITIALIZED)
    {
        return kPageable;
    }
    check(result, "cuPointerGetAttributes");

    if (isManaged != 0)
    {
        return {MemoryType::kUVM, device};
    }
    if (type == CU_MEMORYTYPE_DEVICE)
    {
        return {MemoryType::kGPU, findReachingDevice(address, device)};
    }
    return type == CU_MEMORYTYPE_HOST ? PointerInfo{MemoryType::kPINNED, -1} : kPageable;
}

PointerInfo getPointerInfo(void const* address, std::size_t bytes)
{
    auto const info = getPointerInfo(address);
    return info.type != MemoryType::kPINNED || isPinnedAsOne(address, bytes) ? info : PointerInfo{MemoryType::kCPU, -1};
}

bool isPinnedAsOne(void const* address, std::size_t bytes)
{
    CUdeviceptr begin{};
    std::size_t size{};
    std::array attributes{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void*, attributes.size()> values{&begin, &size};
    check(driver().pointerGetAttributes(attributes.size(), attributes.data(), values.data(), toDevicePointer(address)),
        "cuPointerGetAttributes");
    return toDevicePointer(address) + bytes <= begin + size;
}

} // namespace tensorhold
