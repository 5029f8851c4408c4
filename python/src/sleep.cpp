//! What tensorhold/_sleep.py builds on.

#include "tensorhold/memory/sleep.h"

#include "bindings.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/memory/devicePool.h"

#include <nanobind/stl/pair.h>

namespace tensorhold::python
{
namespace
{

std::size_t putToSleep(std::string const& tag, bool keep, nb::handle progress)
{
    Unlocked const unlocked;
    // Another library's tensors that are only waiting to be dropped need no backup.
    releaseKept(true);
    return sleepTag(tag, keep ? SleepContents::kKEEP : SleepContents::kDROP, reportingTo(progress));
}

void wakeUp(std::string const& tag, nb::handle stream, nb::handle progress)
{
    auto const queue = stream.is_none() ? std::nullopt : std::optional{parseQueue(stream, common::getDevice())};
    Unlocked const unlocked;
    if (queue)
    {
        wakeTag(tag, queue->stream, reportingTo(progress));
    }
    else
    {
        wakeTag(tag, reportingTo(progress));
    }
}

void swapTwo(std::string const& toSleep, std::string const& toWake, nb::handle progress)
{
    Unlocked const unlocked;
    releaseKept(true);
    swapTags(toSleep, toWake, reportingTo(progress));
}

//! For memory that another library knows only by its address. It is queued on the default stream of the current device.
void zeroBytes(std::uintptr_t address, std::int64_t bytes)
{
    fill(TensorRef::of(reinterpret_cast<void*>(address), DataType::kUINT8, Shape{1, {bytes}}), 0);
}

// PyTorch calls these two as a pluggable allocator, for a MemPool whose segments get the thread's tag.

void* allocatePoolSegment(std::size_t bytes, int device, cudaStream_t /*stream*/)
{
    constexpr std::size_t kTorchAlignment = 512;
    void* segment{};
    detail::logFailure(
        [&]
        {
            try
            {
                segment = DevicePool::forDevice(device).allocateForAnyStream(bytes, kTorchAlignment);
            }
            catch (OutOfMemory const&)
            {
                // PyTorch takes null to mean that there is no room.
            }
        });
    return segment;
}

void freePoolSegment(void* segment, std::size_t /*bytes*/, int device, cudaStream_t /*stream*/)
{
    detail::logFailure([=] { DevicePool::forDevice(device).freeAfterDevice(segment); });
}

} // namespace

void bindSleep(nb::module_& module)
{
    module.def("_sleep", &putToSleep);
    module.def("_wake", &wakeUp, nb::arg(), nb::arg().none(), nb::arg());
    module.def("_swap", &swapTwo);
    module.def("_zero_bytes", &zeroBytes, nb::call_guard<Unlocked>());
    module.def("_pool_segment_calls",
        []
        {
            return std::pair{reinterpret_cast<std::uintptr_t>(&allocatePoolSegment),
                reinterpret_cast<std::uintptr_t>(&freePoolSegment)};
        });
}

} // namespace tensorhold::python
