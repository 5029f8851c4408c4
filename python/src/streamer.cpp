//! What tensorhold.torch.fit builds on. Tensors are only bytes here, and streams are PyTorch's handles.

#include "bindings.h"
#include "tensorhold/copy/weightStreamer.h"
#include "tensorhold/memory/devicePool.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

namespace tensorhold::python
{
namespace
{

//! For each group: its tensors' sizes, and its slot.
using GroupSizes = std::vector<std::pair<std::vector<std::int64_t>, std::size_t>>;

struct Streamer
{
    std::shared_ptr<WeightStreamer> weights;
    int device;

    [[nodiscard]] StreamRef toStream(std::uintptr_t handle) const
    {
        return Queue::of(reinterpret_cast<cudaStream_t>(handle), device, true)
            .stream; // NOLINT(performance-no-int-to-ptr)
    }
};

std::vector<WeightGroup> describeGroups(GroupSizes const& described)
{
    std::vector<WeightGroup> groups;
    for (auto const& [sizes, slot] : described)
    {
        auto& group = groups.emplace_back(WeightGroup{{}, slot});
        for (auto const size : sizes)
        {
            group.tensors.push_back({.type = DataType::kUINT8, .shape = Shape{1, {size}}});
        }
    }
    return groups;
}

//! The result may be called within another library's allocation, on any thread.
std::function<void()> callingFromAnywhere(nb::handle callable)
{
    return [kept = share(callable.inc_ref().ptr()), callable]
    {
        nb::gil_scoped_acquire const locked;
        // The call must finish, and nobody here can raise. So Ctrl-C is put off until it has.
        bool isInterrupted = false;
        while (!nb::steal(PyObject_CallNoArgs(callable.ptr())).is_valid())
        {
            if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) == 0)
            {
                PyErr_WriteUnraisable(callable.ptr());
                break;
            }
            PyErr_Clear();
            isInterrupted = true;
        }
        if (isInterrupted)
        {
            PyErr_SetInterrupt();
        }
    };
}

nb::dict describeStreamer(Streamer const& self)
{
    auto const stats = [&self]
    {
        Unlocked const unlocked;
        return self.weights->getStats();
    }();
    nb::dict result;
    result["budget"] = stats.budget;
    result["least_budget"] = stats.leastBudget;
    result["gpu_bytes"] = stats.gpuBytes;
    result["peak_gpu_bytes"] = stats.peakGpuBytes;
    result["resident_bytes"] = stats.residentBytes;
    result["streamed_bytes"] = stats.streamedBytes;
    result["host_bytes"] = stats.hostBytes;
    result["loads"] = stats.loads;
    result["loaded_bytes"] = stats.loadedBytes;
    result["sent_bytes"] = stats.sentBytes;
    result["rearrangements"] = stats.rearrangements;
    return result;
}

} // namespace

void bindStreamer(nb::module_& module)
{
    using WithoutGil = nb::call_guard<Unlocked>;
    module.def("_parse_budget", [](nb::handle budget) { return parseSize(budget, "a budget"); });
    module.def("_least_budget",
        [](GroupSizes const& groups, int device, std::size_t otherBytes) {
            return WeightStreamer::findLeastBudget(
                describeGroups(groups), {&DevicePool::forDevice(device), otherBytes});
        });
    nb::class_<Streamer>(module, "_Streamer", nb::is_final())
        .def("__init__",
            [](Streamer* self, GroupSizes const& groups, std::size_t budget, int device, std::size_t otherBytes,
                bool yieldsMemory, nb::handle afterRearranging)
            {
                StreamerOptions const options{&DevicePool::forDevice(device), otherBytes, yieldsMemory,
                    callingFromAnywhere(afterRearranging), true};
                Unlocked const unlocked;
                new (self) Streamer{
                    unlockingAtEnd(std::make_shared<WeightStreamer>(describeGroups(groups), budget, options)), device};
            })
        .def("address",
            [](Streamer const& self, std::size_t group, std::size_t index)
            { return reinterpret_cast<std::uintptr_t>(self.weights->getTensor(group, index).data); })
        .def(
            "acquire",
            [](Streamer const& self, std::size_t group, std::uintptr_t stream)
            { self.weights->acquire(group, self.toStream(stream)); },
            WithoutGil{})
        .def(
            "release",
            [](Streamer const& self, std::size_t group, std::uintptr_t stream, std::optional<bool> isWritten)
            {
                auto const known = isWritten == true ? WeightUse::kWRITTEN : WeightUse::kREAD;
                return self.weights->release(group, self.toStream(stream), isWritten ? known : WeightUse::kUNKNOWN);
            },
            nb::arg("group"), nb::arg("stream"), nb::arg("is_written").none(), WithoutGil{})
        .def(
            "is_resident", [](Streamer const& self, std::size_t group) { return self.weights->isResident(group); },
            WithoutGil{})
        .def(
            "set_budget", [](Streamer const& self, std::size_t bytes) { self.weights->setBudget(bytes); }, WithoutGil{})
        .def(
            "prefer",
            [](Streamer const& self, std::vector<std::size_t> const& groups) { self.weights->prefer(groups); },
            WithoutGil{})
        .def("stats", &describeStreamer);
}

} // namespace tensorhold::python
