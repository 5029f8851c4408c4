//! `Group`, `MulticastTensor` and `DeviceBarrier`.

#include "bindings.h"
#include "tensorhold/group/deviceBarrier.h"
#include "tensorhold/group/multicastBuffer.h"

#include <nanobind/stl/set.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <cstring>

namespace tensorhold::python
{
namespace
{

//! Destroying the value may wait for the GPU, so it is wrapped by `unlockingAtEnd`.
template <typename T>
struct Held
{
    std::shared_ptr<T const> value;
};

//! A multicast buffer with a shape. Unlike that of a MulticastTensor, a shape of rank 0 has one element.
struct ShapedBuffer : MulticastBuffer
{
    ShapedBuffer(Shape const& shape, DataType type, std::set<int> const& ranks, Group const& group)
        : MulticastBuffer{type, ranks, group}
    {
        resizeTo("Group.empty", shape.nbDims != 0 ? ITensor::volumeNonNegative(shape) : 1, shape);
    }
};

struct Replicated : Held<ShapedBuffer>
{
    std::vector<Tensor> peers;
    Tensor local;
};

template <typename T>
nb::bytes toBytes(T const& value)
{
    return nb::bytes{&value, sizeof(value)};
}

nb::tuple toRankTuple(std::set<int> const& ranks)
{
    return nb::tuple{nb::cast(std::vector(ranks.begin(), ranks.end()))};
}

MulticastPolicy parseMulticast(std::string const& mode)
{
    if (mode != "require" && mode != "prefer" && mode != "off")
    {
        raise(PyExc_ValueError, "multicast is 'require', 'prefer' or 'off', not '%s'", mode.c_str());
    }
    return mode == "require" ? MulticastPolicy::kREQUIRE
        : mode == "prefer"   ? MulticastPolicy::kPREFER
                             : MulticastPolicy::kOFF;
}

std::set<int> parseRanks(Group const& group, nb::handle ranks)
{
    if (ranks.is_none())
    {
        return group.getDomain();
    }
    std::set<int> parsed;
    for (auto const rank : ranks)
    {
        parsed.insert(static_cast<int>(std::clamp<std::int64_t>(parseInteger(rank), INT32_MIN, INT32_MAX)));
    }
    return parsed;
}

void gather(nb::handle allGather, std::span<std::byte const> mine, std::span<std::byte> all, double seconds)
{
    Relocked const locked;
    nb::list const parts{callBack(allGather, nb::bytes{mine.data(), mine.size()}, seconds)};
    if (parts.size() * mine.size() != all.size())
    {
        raise(PyExc_ValueError, "all_gather gave %zu parts for %zu ranks", parts.size(), all.size() / mine.size());
    }
    for (std::size_t rank = 0; rank < parts.size(); ++rank)
    {
        auto const part = nb::steal<nb::bytes>(PyBytes_FromObject(parts[rank].ptr()));
        if (!part.is_valid() || part.size() != mine.size())
        {
            PyErr_Clear();
            raise(PyExc_ValueError, "all_gather's part %zu is not the %zu bytes that were sent", rank, mine.size());
        }
        std::memcpy(&all[rank * mine.size()], part.c_str(), mine.size());
    }
}

void makeGroup(Held<Group>* self, int rank, int size, nb::callable const& allGather, std::string const& memory,
    std::optional<int> device, std::string const& multicast, double timeout, std::size_t arenaBytes,
    std::optional<std::string> const& host)
{
    GroupOptions const options{
        parseMemory(memory), device, parseMulticast(multicast), parseSeconds(timeout), arenaBytes, host.value_or("")};
    Unlocked const unlocked;
    new (self) Held<Group>{unlockingAtEnd(std::make_shared<Group const>(
        rank, size, [&](auto mine, auto all, auto /*timeout*/) { gather(allGather, mine, all, timeout); }, options))};
}

Replicated allocate(Held<Group> const& self, nb::handle extents, nb::handle dtype, nb::handle ranks)
{
    auto const shape = parseShape(extents);
    auto const type = parseType(dtype);
    auto const members = parseRanks(*self.value, ranks);
    Unlocked const unlocked;
    Replicated made{{unlockingAtEnd(std::make_shared<ShapedBuffer const>(shape, type, members, *self.value))}, {}, {}};
    made.local = {TensorRef::of(*made.value).reshape(shape), std::make_shared<Storage>()};
    made.local.storage->owner = made.value;
    for (auto* const peer : made.value->getPeers())
    {
        made.peers.emplace_back(made.local).ref.data = peer;
    }
    return made;
}

Held<DeviceBarrier> makeBarrier(Held<Group> const& self, int channels, nb::handle ranks, std::optional<double> timeout)
{
    auto const members = parseRanks(*self.value, ranks);
    auto const patience = timeout ? std::optional{parseSeconds(*timeout)} : std::nullopt;
    Unlocked const unlocked;
    return {unlockingAtEnd(std::make_shared<DeviceBarrier const>(members, channels, *self.value, patience))};
}

void bindMulticastTensor(nb::module_& module)
{
    using Self = Replicated const&;
    nb::class_<Replicated>{module, "MulticastTensor", nb::is_final(), "A tensor on each of some ranks of one host."}
        .def_prop_ro(
            "local", [](Self self) { return self.local; }, "This rank's tensor.")
        .def_prop_ro(
            "peers", [](Self self) { return self.peers; }, "Each rank's tensor, in the order of `ranks`.")
        .def_prop_ro(
            "ranks", [](Self self) { return toRankTuple(self.value->getRanks()); }, "In rising order.")
        .def_prop_ro(
            "multicast_ptr",
            [](Self self)
            {
                auto const address = reinterpret_cast<std::uintptr_t>(self.value->dataMC());
                return address != 0 ? std::optional{address} : std::nullopt;
            },
            "The address for multimem instructions, or None.")
        .def_prop_ro(
            "multicast_problem",
            [](Self self)
            { return self.value->hasMulticast() ? std::nullopt : std::optional{self.value->getMulticastProblem()}; },
            "Why there is no multicast, or None.")
        .def_prop_ro(
            "atomics_problem",
            [](Self self)
            {
                auto const problem = self.value->getAtomicsProblem();
                return problem.empty() ? std::nullopt : std::optional{problem};
            },
            "Why a kernel's addToAll would be refused, or None.")
        .def_prop_ro(
            "kernel_argument", [](Self self) { return toBytes(self.value->getTeamPointer<std::byte>()); },
            "The bytes of a TeamPointer, to pass to a kernel by value.");
}

} // namespace

void bindGroup(nb::module_& module)
{
    using namespace nb::literals;
    bindMulticastTensor(module);
    nb::class_<Held<DeviceBarrier>>{module, "DeviceBarrier", nb::is_final(), "The memory behind a barrier in kernels."}
        .def_prop_ro(
            "kernel_argument", [](Held<DeviceBarrier> const& self) { return toBytes(self.value->getRef()); },
            "The bytes of a BarrierRef, to pass to a kernel by value.")
        .def(
            "check", [](Held<DeviceBarrier> const& self) { self.value->check(); }, nb::call_guard<Unlocked>(),
            "Raises Error, naming the cause, if a wait has failed or the group is broken. Synchronise first.");

    using Self = Held<Group> const&;
    nb::class_<Held<Group>>{module, "Group", nb::is_final(),
        "Processes that allocate tensors together. Those on one host form a domain, and reach each other's memory."}
        .def("__init__", &makeGroup, "rank"_a, "size"_a, "all_gather"_a, nb::kw_only(), "memory"_a = "gpu",
            "device"_a = nb::none(), "multicast"_a = "prefer", "timeout"_a = 60.0,
            "arena_bytes"_a = GroupOptions{}.arenaBytes, "host"_a = nb::none(),
            "Collective. Calls `all_gather(data, seconds)` once, for every rank's `data` in rank order.")
        .def_prop_ro(
            "rank", [](Self self) { return self.value->getRank(); }, "This process's.")
        .def_prop_ro(
            "size", [](Self self) { return self.value->getSize(); }, "The number of ranks on all hosts.")
        .def_prop_ro(
            "domain", [](Self self) { return toRankTuple(self.value->getDomain()); }, "The ranks on this host.")
        .def_prop_ro(
            "shares_gpu", [](Self self) { return self.value->sharesGpu(); },
            "Whether two ranks of the domain are on one GPU, where a wait in a kernel is slow.")
        .def("empty", &allocate, "shape"_a, "dtype"_a = "float32", nb::kw_only(), "ranks"_a = nb::none(),
            "Collective over `ranks`, by default the domain: an uninitialised MulticastTensor.")
        .def("device_barrier", &makeBarrier, "channels"_a = 1, nb::kw_only(), "ranks"_a = nb::none(),
            "timeout"_a = nb::none(), "Collective over `ranks`, by default the domain.")
        .def(
            "barrier", [](Self self) { self.value->barrier(); }, nb::call_guard<Unlocked>(),
            "Collective over the domain. It waits for no GPU work.")
        .def(
            "close", [](Self self) { self.value->close(); }, nb::call_guard<Unlocked>(),
            "Collective over the domain: waits for every rank's GPU, and frees all that no tensor has.");
}

} // namespace tensorhold::python
