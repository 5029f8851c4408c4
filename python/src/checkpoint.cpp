//! What tensorhold/_checkpoint.py builds on.

#include "bindings.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/io/save.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace tensorhold::python
{
namespace
{

using Slices = std::vector<std::tuple<int, std::int64_t, std::int64_t>>;

std::string toPath(nb::bytes const& path)
{
    return {path.c_str(), path.size()};
}

nb::bytes fromPath(std::string const& path)
{
    return nb::bytes{path.data(), path.size()};
}

//! Waits for earlier work on all the tensors, so that the transfer needs no particular stream.
StreamRef settle(std::vector<Tensor> const& tensors)
{
    StreamRef stream;
    for (auto const& tensor : tensors)
    {
        awaitOnHost(tensor);
        if (tensor.ref.device >= 0)
        {
            stream = Queue::of(nullptr, tensor.ref.device, true).stream;
        }
    }
    return stream;
}

Tensor toNamedTensor(std::string const& name, nb::handle object)
{
    try
    {
        return toTensor(object);
    }
    catch (nb::python_error& error)
    {
        nb::raise_from(error, error.type(), "%R: %S", nb::cast(name).ptr(), error.value().ptr());
    }
}

nb::list listTensors(Checkpoint const& self)
{
    nb::list rows;
    for (auto const& tensor : self.getTensors())
    {
        rows.append(nb::make_tuple(tensor.name, nameOf(tensor.type), toTuple(tensor.shape), tensor.bytes));
    }
    return rows;
}

void loadInto(Checkpoint const& self, std::vector<std::tuple<std::string, Slices, nb::object>> const& wanted,
    bool directIo, nb::handle progress)
{
    std::vector<Tensor> tensors;
    std::vector<LoadTarget> targets;
    for (auto const& [name, slices, object] : wanted)
    {
        if (tensors.emplace_back(toNamedTensor(name, object)).isReadOnly)
        {
            raise(PyExc_ValueError, "the destination of %R is read-only", nb::cast(name).ptr());
        }
        auto& target = targets.emplace_back(LoadTarget{{name}, tensors.back().ref});
        for (auto const& [axis, start, length] : slices)
        {
            target.part.slices.push_back({axis, start, length});
        }
    }
    auto const stream = settle(tensors);
    Unlocked const unlocked;
    self.loadInto(targets, stream, {reportingTo(progress), directIo});
}

nb::bytes saveAll(std::vector<std::tuple<std::string, nb::object>> const& given, nb::bytes const& file,
    Metadata const& metadata, std::size_t shardBytes, nb::handle progress)
{
    std::vector<Tensor> tensors;
    std::vector<NamedTensor> named;
    named.reserve(given.size());
    for (auto const& [name, object] : given)
    {
        named.push_back({name, tensors.emplace_back(toNamedTensor(name, object)).ref});
    }
    auto const stream = settle(tensors);
    auto const path = toPath(file);
    return fromPath(
        [&]
        {
            Unlocked const unlocked;
            return saveSafetensors(named, path, stream, {reportingTo(progress), metadata, shardBytes});
        }());
}

void saveOne(nb::handle object, nb::bytes const& file, nb::handle progress)
{
    std::vector const tensors{toTensor(object)};
    auto const stream = settle(tensors);
    auto const path = toPath(file);
    Unlocked const unlocked;
    saveNpy(tensors.front().ref, path, stream, reportingTo(progress));
}

//! Host memory for a copy of `source`. The pinned pool keeps its chunks for the next snapshot, until a trim or a
//! shortage.
Tensor allocateSnapshot(TensorRef const& source)
{
    if (auto tensor = Tensor::describe(source.shape, source.type, MemoryType::kPINNED, -1); source.device >= 0)
    {
        try
        {
            IBuffer::SharedPtr const block = BufferManager::pinnedPool(tensor.getBytes());
            tensor.ref.data = block->data();
            tensor.storage = std::make_shared<Storage>();
            tensor.storage->owner = unlockingAtEnd(block);
            return tensor;
        }
        catch (OutOfMemory const&)
        {
            // Pageable memory is only slower.
        }
    }
    return Tensor::allocate(source.shape, source.type, MemoryType::kCPU, std::nullopt);
}

//! Copies of the tensors on the host, which are complete on return.
std::vector<Tensor> takeSnapshot(std::vector<std::tuple<std::string, nb::object>> const& given)
{
    std::vector<Tensor> tensors;
    tensors.reserve(given.size());
    for (auto const& [name, object] : given)
    {
        tensors.push_back(toNamedTensor(name, object));
    }
    static_cast<void>(settle(tensors));
    Unlocked const unlocked;
    std::vector<Tensor> copies;
    std::map<int, StreamRef> streams; // By device.
    for (auto const& tensor : tensors)
    {
        auto const& source = tensor.ref;
        checkCommitted("save", source);
        auto const stream
            = source.device < 0 ? StreamRef{} : streams[source.device] = Queue::of(nullptr, source.device, true).stream;
        copy(source, copies.emplace_back(allocateSnapshot(source)).ref, stream);
    }
    for (auto const& [device, stream] : streams)
    {
        CudaStream{stream.get(), device, false}.synchronize();
    }
    return copies;
}

void prepare(std::vector<std::size_t> const& sizes, std::optional<int> device)
{
    auto const queue = currentQueue(device ? *device : common::getDevice());
    Unlocked const unlocked;
    DevicePool::forDevice(queue.stream.getDevice()).prepare(sizes, queue.stream);
}

} // namespace

void bindCheckpoint(nb::module_& module)
{
    nb::class_<Checkpoint>{module, "_Files", nb::is_final()}
        .def("__init__",
            [](Checkpoint* self, nb::bytes const& file)
            {
                auto const path = toPath(file);
                Unlocked const unlocked;
                new (self) Checkpoint{path};
            })
        .def("is_npy", [](Checkpoint const& self) { return self.getFormat() == Checkpoint::Format::kNPY; })
        .def("metadata", &Checkpoint::getMetadata)
        .def("paths",
            [](Checkpoint const& self)
            {
                std::vector<nb::bytes> paths;
                std::ranges::transform(self.getFiles(), std::back_inserter(paths), fromPath);
                return paths;
            })
        .def("tensors", &listTensors)
        .def("load_into", &loadInto);
    module.def("_save_safetensors", &saveAll);
    module.def("_save_npy", &saveOne);
    module.def("_snapshot", &takeSnapshot);
    module.def("_prepare", &prepare, nb::arg(), nb::arg().none());
    module.def("_describe_dtype",
        [](nb::handle dtype)
        {
            auto const type = parseType(dtype);
            return std::tuple{nameOf(type), common::getDTypeSizeInBits(type)};
        });
}

} // namespace tensorhold::python
