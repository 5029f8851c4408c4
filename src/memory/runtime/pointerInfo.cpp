#include "tensorhold/memory/pointerInfo.h"

#include "core/fail.h"
#include "device/context.h"
#include "lifetime/useLog.h"
#include "memory/runtime/peerRanges.h"
#include "memory/runtime/pinnedRange.h"
#include "tensorhold/memory/sparseMemory.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <utility>
#include <vector>

namespace tensorhold
{
namespace
{

constexpr PointerInfo kPageable{MemoryType::kCPU, -1};

//! For use once the driver has gone. An address may still be one of its own, and a copy or fill by the host would crash
//! there, so this throws unless the host can read it.
PointerInfo pageableIfReadable(void const* address)
{
    char byte{};
    iovec const to{&byte, 1};
    iovec const from{const_cast<void*>(address), 1};
    if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT)
    {
        if (isDriverInherited())
        {
            fail("{} is not CPU memory, and no GPU is available: {}", address, driverStatus().detail);
        }
        fail<detail::DriverGone>("{} is not CPU memory, and the driver has shut down", address);
    }
    return kPageable;
}

//! The start and size of the allocation or registration that holds `address`, or zeros.
std::pair<CUdeviceptr, std::size_t> findAllocation(CUdeviceptr address)
{
    CUdeviceptr begin{};
    std::size_t size{};
    std::array attributes{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void*, attributes.size()> values{&begin, &size};
    check(driver().pointerGetAttributes(attributes.size(), attributes.data(), values.data(), address),
        "cuPointerGetAttributes");
    return {begin, size};
}

pid_t const kLoadingProcess = getpid();

//! Whether any library in the process has started the driver. Asking does not start it, so forks stay harmless.
bool hasAnyoneStartedDriver()
{
    // A forked child must not call a driver that another library started in its parent.
    if (bool const isUsed = !listUsedDevices().empty(); isUsed || getpid() != kLoadingProcess)
    {
        return isUsed;
    }
    std::unique_ptr<void, int (*)(void*)> const library{dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), dlclose};
    auto* const getCount = library ? dlsym(library.get(), "cuDeviceGetCount") : nullptr;
    int count = 0;
    return getCount != nullptr && reinterpret_cast<PFN_cuDeviceGetCount_v2000>(getCount)(&count) == CUDA_SUCCESS;
}

} // namespace

PointerInfo getPointerInfo(void const* address)
{
    if (address == nullptr)
    {
        return kPageable;
    }
    // The driver knows a GPU's address only while it has a page. Host pages may be pinned, which only the driver knows.
    if (auto const sparse = SparseMemory::containing(address);
        sparse && (sparse->getDevice() >= 0 ? !isDriverClosed() : isDriverClosed()))
    {
        return {sparse->getMemoryType(), sparse->getDevice()};
    }
    if (driverStatus().deviceCount == 0)
    {
        return isDriverInherited() ? pageableIfReadable(address) : kPageable;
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
    if (result == CUDA_ERROR_DEINITIALIZED || (type == 0 && isDriverClosed()))
    {
        return pageableIfReadable(address);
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
    // An empty range may lie just past a mapping.
    auto const info = bytes == 0 && isDriverClosed() ? kPageable : getPointerInfo(address);
    return info.type != MemoryType::kPINNED || isPinnedAsOne(address, bytes) ? info : kPageable;
}

bool isPinnedAsOne(void const* address, std::size_t bytes)
{
    auto const first = toDevicePointer(address);
    auto const [begin, size] = findAllocation(first);
    if (first - begin < size)
    {
        return first + bytes <= begin + size;
    }
    // Where registered memory has a second address for kernels, as on WSL2, the range may be given at that one.
    return size != 0 && (bytes == 0 || findAllocation(first + bytes - 1).first == begin);
}

bool hasPinnedPart(Range pages)
{
    if (isDriverClosed() || !hasAnyoneStartedDriver() || driverStatus().deviceCount == 0)
    {
        return false;
    }
    if (overlapsBorrowed(toPointer(pages.begin), pages.size()))
    {
        return true;
    }
    // The driver answers only for single addresses. Pinned pages are resident, so we need not ask about the others.
    auto const step = static_cast<std::size_t>(getpagesize());
    std::vector<unsigned char> states(pages.size() / step);
    bool const hasStates = mincore(toPointer(pages.begin), pages.size(), states.data()) == 0;
    for (std::size_t index = 0; index < states.size(); ++index)
    {
        if ((!hasStates || (states[index] & 1) != 0) && findAllocation(pages.begin + index * step).second != 0)
        {
            return true;
        }
    }
    return false;
}

} // namespace tensorhold
