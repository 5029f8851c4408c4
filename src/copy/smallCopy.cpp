#include "copy/smallCopy.h"

#include "copy/gpu/gpuCopy.h"
#include "copy/staging/stagedCopy.h"

#include <array>
#include <cstring>

namespace tensorhold
{
namespace
{

//! A larger copy of pageable memory is quicker through the staging ring.
constexpr std::size_t kLargestPageable = 256 * kKiB;

bool isKnownToDriver(void const* address)
{
    unsigned int type = 0;
    auto attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    void* value = &type;
    check(driver().pointerGetAttributes(1, &attribute, &value, toDevicePointer(address)), "cuPointerGetAttributes");
    return type != 0;
}

//! The driver has read a pageable source when it returns, but not one that the caller has pinned.
bool tryUpload(void const* source, void* destination, std::size_t bytes, StreamScope const& scope)
{
    // Copying this much to the stack takes less time than asking the driver whether the source is pinned.
    std::array<std::byte, 4 * kKiB> unpinned;
    if (bytes <= unpinned.size())
    {
        source = std::memcpy(unpinned.data(), source, bytes);
    }
    else if (isKnownToDriver(source))
    {
        return false;
    }
    scope.queueUsing([&] { scope.announceUse(destination, MemoryType::kGPU); },
        [&] { queueBytes(source, destination, bytes, scope); });
    return true;
}

} // namespace

bool trySmallCopy(void const* source, Place from, void* destination, Place to, std::size_t bytes, StreamRef stream)
{
    auto const distance = toDevicePointer(source) - toDevicePointer(destination);
    bool const isPageable = from.is(MemoryType::kCPU) || to.is(MemoryType::kCPU);
    if (bytes - 1 >= (isPageable ? kLargestPageable : kLargestSmallCopy) || source == nullptr || destination == nullptr
        || std::min(distance, -distance) < bytes || !(from.is(MemoryType::kGPU) || to.is(MemoryType::kGPU)))
    {
        return false;
    }
    StreamScope const scope{stream};
    auto const isNear = [&](Place place)
    { return place.is(MemoryType::kGPU) ? place.device == scope.getDevice() : place.isOnHost(); };
    if (scope.isCapturing() || !isNear(from) || !isNear(to))
    {
        return false;
    }
    if (from.is(MemoryType::kCPU))
    {
        return tryUpload(source, destination, bytes, scope);
    }
    if (to.is(MemoryType::kCPU))
    {
        downloadAtOnce(source, destination, bytes, scope);
        return true;
    }
    scope.queueUsing(
        [&]
        {
            scope.announceUse(source, from.memory);
            scope.announceUse(destination, to.memory);
        },
        [&] { queueBytes(source, destination, bytes, scope); });
    return true;
}

} // namespace tensorhold
