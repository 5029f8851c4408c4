//! `stats`, `trim` and `hold`.

#include "bindings.h"
#include "tensorhold/detail/interop/framework/gpuAllocator.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/memoryCounters.h"
#include "tensorhold/memory/pinned.h"

#include <dlfcn.h>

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
    result["gpu_pages_created"] = pool.pagesCreated;
    result["gpu_pages_moved"] = pool.pagesMoved;
    result["gpu_host_waits"] = pool.hostWaits;
    result["gpu_sleeping_bytes"] = pool.sleepingBytes;
    result["tags"] = describeTags(found != nullptr ? std::optional{found->getDevice()} : std::nullopt);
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

struct Hold
{
    std::shared_ptr<void> token;
};

Hold hold(nb::handle object)
{
    auto const tensor = toTensor(object);
    checkAwake("hold", tensor.ref.data);
    auto token = detail::framework::GpuAllocator::hold(tensor.ref.data);
    if (!token)
    {
        raise(PyExc_ValueError,
            "hold: this %s memory is not from Tensorhold's GPU pool; keep a reference to the tensor instead",
            nameOf(tensor.ref.memory));
    }
    return {std::move(token)};
}

std::string libraryPath()
{
    Dl_info info{};
    dladdr(reinterpret_cast<void const*>(&trimPinned), &info);
    return info.dli_fname;
}

} // namespace

void bindMemory(nb::module_& module)
{
    using namespace nb::literals;
    module.def("stats", &stats, "device"_a = nb::none(),
        "What Tensorhold holds in this process, with the pool of `device` or the current GPU.\n\n"
        "\"tags\" maps each tag to its live, peak and reserved bytes in each kind of memory.");
    module.def("trim", &trim, "device"_a = nb::none(), nb::call_guard<Unlocked>(),
        "Waits for pending frees, and gives back idle pinned memory, and that of `device` or the current GPU.");
    nb::class_<Hold>(
        module, "Hold", nb::is_final(), "Keeps a block of the GPU pool from reuse until it is released or dropped.")
        .def(
            "release", [](Hold& self) { self.token.reset(); }, "Lets go. Whatever needed the block must be done.");
    module.def("hold", &hold, "tensor"_a,
        "Keeps the tensor's GPU memory in place even after it is freed or resized, as for a graph that uses it.");
    module.def("_library_path", &libraryPath);
    module.def("device_count", &common::getDeviceCount, "The number of usable GPUs: 0 without a driver.");
}

} // namespace tensorhold::python
