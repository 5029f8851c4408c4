//! `stats` and `trim`.

#include "bindings.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/memoryCounters.h"
#include "tensorhold/memory/pinned.h"

namespace tensorhold::python
{
namespace
{

//! Null if there is no GPU and none was asked for.
DevicePool* findPool(std::optional<int> device)
{
    bool const hasPool = device || common::getDeviceCount() != 0;
    return hasPool ? &DevicePool::forDevice(device ? *device : common::getDevice()) : nullptr;
}

nb::dict stats(std::optional<int> device)
{
    auto const& counters = MemoryCounters::getInstance();
    auto const* const found = findPool(device);
    auto const pool = found != nullptr ? found->getStats() : PoolStats{};
    nb::dict result;
    result["cpu_bytes"] = counters.getCpu();
    result["pinned_bytes"] = getPinnedStats().bytes;
    result["managed_bytes"] = counters.getUVM();
    result["gpu_live_bytes"] = pool.liveBytes;
    result["gpu_held_bytes"] = pool.heldBytes;
    result["gpu_reserved_bytes"] = pool.reservedBytes;
    result["gpu_peak_live_bytes"] = pool.peakLiveBytes;
    result["gpu_peak_reserved_bytes"] = pool.peakReservedBytes;
    return result;
}

void trim(std::optional<int> device)
{
    releaseKept(true);
    trimPinned();
    // Only one pool, since asking for another would create a context on its GPU.
    if (auto* const pool = findPool(device))
    {
        pool->trim();
    }
}

} // namespace

void bindMemory(nb::module_& module)
{
    using namespace nb::literals;
    module.def("stats", &stats, "device"_a = nb::none(),
        "The bytes that Tensorhold holds in this process, with the pool of `device` or the current GPU.");
    module.def("trim", &trim, "device"_a = nb::none(), nb::call_guard<nb::gil_scoped_release>(),
        "Waits for pending frees, and gives back idle pinned memory, and that of `device` or the current GPU.");
    module.def("device_count", &common::getDeviceCount, "The number of usable GPUs: 0 without a driver.");
}

} // namespace tensorhold::python
