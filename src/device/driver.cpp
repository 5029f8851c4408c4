#include "device/driver.h"

#include "core/fail.h"
#include "core/forkWatch.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>

namespace tensorhold
{
namespace
{

using Problem = DriverStatus::Problem;

constexpr int kOldestDriver = 13000;

Driver gDriver;
std::atomic<bool> gReady{false};
std::atomic<bool> gForked{false};
std::atomic<bool> gExiting{false};

//! A child cannot use a driver that its parent has started.
ForkHook const kDriverForkHook{[] { gForked = gReady.exchange(false) || gForked; }};

std::string describe(CUresult result)
{
    char const* name = nullptr;
    char const* text = nullptr;
    if (gDriver.getErrorName(result, &name) != CUDA_SUCCESS || gDriver.getErrorString(result, &text) != CUDA_SUCCESS)
    {
        return formatText("CUDA error {}", static_cast<int>(result));
    }
    return formatText("{} ({})", text, name);
}

//! Returns the name of a function that the driver lacks, or null.
char const* fillTable(PFN_cuGetProcAddress_v12000 getProcAddress)
{
    char const* missing = nullptr;
    auto const find = [&]<typename Function>(Function& function, char const* name, int version)
    {
        void* address = nullptr;
        // Success alone proves nothing: it can come with a null address.
        if (getProcAddress(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) != CUDA_SUCCESS
            || address == nullptr)
        {
            missing = name;
        }
        function = reinterpret_cast<Function>(address);
    };
#define TENSORHOLD_DRIVER_FUNCTION(member, name, version) find(gDriver.member, #name, version);
#include "device/driverFunctions.inc"
#undef TENSORHOLD_DRIVER_FUNCTION
    return missing;
}

DriverStatus load()
{
    void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr)
    {
        return {Problem::kNO_LIBRARY, formatText("the NVIDIA driver could not be loaded ({})", dlerror())};
    }
    auto const getVersion = reinterpret_cast<PFN_cuDriverGetVersion_v2020>(dlsym(library, "cuDriverGetVersion"));
    auto const getProcAddress = reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
    int version = 0;
    if (getVersion == nullptr || getVersion(&version) != CUDA_SUCCESS)
    {
        return {Problem::kBROKEN, "libcuda.so.1 reports no version: it may be the CUDA toolkit's stub"};
    }
    if (version < kOldestDriver || getProcAddress == nullptr)
    {
        return {Problem::kTOO_OLD,
            formatText(
                "the NVIDIA driver supports CUDA {}.{}, and 13.0 is needed", version / 1000, version % 1000 / 10),
            version};
    }
    if (auto const* const missing = fillTable(getProcAddress))
    {
        return {Problem::kBROKEN, formatText("the NVIDIA driver lacks {}", missing), version};
    }

    int deviceCount = 0;
    auto result = gDriver.init(0);
    if (result == CUDA_SUCCESS)
    {
        result = gDriver.deviceGetCount(&deviceCount);
    }
    if (result == CUDA_ERROR_NO_DEVICE || (result == CUDA_SUCCESS && deviceCount == 0))
    {
        return {Problem::kNO_DEVICE, "the NVIDIA driver sees no device", version};
    }
    if (result != CUDA_SUCCESS)
    {
        return {Problem::kBROKEN, formatText("the NVIDIA driver did not start: {}", describe(result)), version};
    }

    // Registered after cuInit, so it runs before the driver's own handler.
    std::atexit([] { gExiting = true; });
    gReady = true;
    return {Problem::kNONE, {}, version, deviceCount};
}

} // namespace

DriverStatus const& driverStatus()
{
    // Never destroyed, so that static objects may ask during exit.
    static auto const* const loaded = new DriverStatus{load()};
    static auto const* const forked = new DriverStatus{Problem::kFORKED,
        "this process was forked after its parent used CUDA; start it with exec or the \"spawn\" method instead"};
    return gForked ? *forked : *loaded;
}

Driver const& driver()
{
    if (!gReady.load(std::memory_order_acquire)) [[unlikely]]
    {
        if (auto const& status = driverStatus(); status.problem != Problem::kNONE)
        {
            fail("no GPU is available: {}", status.detail);
        }
    }
    return gDriver;
}

void throwDriverError(CUresult result, std::string_view operation)
{
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
    {
        fail<OutOfMemory>("{}: {}", operation, describe(result));
    }
    if (result == CUDA_ERROR_DEINITIALIZED)
    {
        fail<detail::DriverGone>("{}: {}", operation, describe(result));
    }
    fail("{}: {}", operation, describe(result));
}

bool isSurelyNotCapturing(CUstream stream) noexcept
{
    CUstreamCaptureStatus status{};
    return !isDriverClosed() && gDriver.streamIsCapturing(stream, &status) == CUDA_SUCCESS
        && status == CU_STREAM_CAPTURE_STATUS_NONE;
}

bool isDriverInherited() noexcept
{
    return gForked.load(std::memory_order_relaxed);
}

bool isDriverClosed() noexcept
{
    return isDriverInherited() || gExiting.load(std::memory_order_relaxed);
}

} // namespace tensorhold
