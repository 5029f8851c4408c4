//! Making a Tensor, and its properties.

#include "bindings.h"
#include "tensorhold/copy/copy.h"

namespace tensorhold::python
{
namespace
{

template <bool kIsZeroed>
Tensor create(nb::handle extents, nb::handle dtype, std::string const& memoryName, std::optional<int> device,
    nb::handle stream, bool isShareable)
{
    auto const shape = parseExtents(extents);
    auto const type = parseType(dtype);
    auto const memory = parseMemory(memoryName);
    if (isShareable && memory != MemoryType::kGPU && memory != MemoryType::kCPU)
    {
        raise(PyExc_ValueError, "only cpu and gpu memory can be shareable, not %s", nameOf(memory));
    }
    auto const queue = chooseQueue(memory == MemoryType::kGPU || memory == MemoryType::kUVM, memory, device, stream);

    Unlocked const unlocked;
    auto tensor = Tensor::allocate(shape, type, memory, queue, isShareable);
    if (kIsZeroed)
    {
        // As bytes, since not every type has a 0. No stream has seen new pinned memory, so the host can fill it.
        auto const bytes = static_cast<std::int64_t>(tensor.getBytes());
        fill({tensor.ref.data, DataType::kUINT8, queue ? memory : MemoryType::kCPU, tensor.ref.device, {1, {bytes}},
                 {1, {1}}},
            0, queue ? queue->stream : StreamRef{});
        if (queue)
        {
            tensor.storage->markUsedOn(*queue);
        }
        if (queue && memory == MemoryType::kUVM && stream.is_none())
        {
            finishUnlessCapturing(*queue);
        }
    }
    return tensor;
}

nb::str describe(Tensor const& self)
{
    auto const& ref = self.ref;
    return nb::str("tensorhold.Tensor(shape={}, dtype='{}', memory='{}'{}{}{})")
        .format(toTuple(ref.shape), nameOf(ref.type), nameOf(ref.memory),
            ref.device >= 0 ? nb::str(", device={}").format(ref.device) : nb::str(""),
            ref.isContiguous() ? nb::str("") : nb::str(", strides={}").format(toTuple(ref.strides)),
            self.isReadOnly ? ", readonly=True" : "");
}

} // namespace

void bindTensor(nb::module_& module, nb::class_<Tensor>& type)
{
    using namespace nb::literals;
    auto const property = [&type](char const* name, char const* doc, auto get) { type.def_prop_ro(name, get, doc); };
    property("shape", "The extents. () is a scalar.", [](Tensor const& self) { return toTuple(self.ref.shape); });
    property("strides", "In elements.", [](Tensor const& self) { return toTuple(self.ref.strides); });
    property("dtype", "The element type's name.", [](Tensor const& self) { return nameOf(self.ref.type); });
    property(
        "memory", "'cpu', 'pinned', 'managed' or 'gpu'.", [](Tensor const& self) { return nameOf(self.ref.memory); });
    property("device", "The index of the GPU, or None unless in gpu memory.",
        [](Tensor const& self) { return self.ref.device >= 0 ? std::optional{self.ref.device} : std::nullopt; });
    property("data_ptr", "The address of the first element.",
        [](Tensor const& self)
        {
            checkNotMoved(*self.storage);
            return reinterpret_cast<std::uintptr_t>(self.ref.data);
        });
    property("nbytes", "The size of the elements.", [](Tensor const& self) { return self.getBytes(); });
    property("readonly", "Whether its producer forbids writes.", [](Tensor const& self) { return self.isReadOnly; });
    type.def("__repr__", &describe);

    auto const factory = [&module](char const* name, char const* doc, auto* make)
    {
        module.def(name, make, "shape"_a, "dtype"_a = "float32", "memory"_a = "cpu", nb::kw_only(),
            "device"_a = nb::none(), "stream"_a = nb::none(), "shareable"_a = false, doc);
    };
    factory("empty",
        "An uninitialised tensor in 'cpu', 'pinned', 'managed' or 'gpu' memory.\n\n"
        "`dtype` is a name, or a dtype of NumPy or PyTorch. GPU memory comes from the pool of `device`, in the\n"
        "order of `stream`; both default to the current one. A `shareable` tensor has pages of its own, so that\n"
        "`share` and `multiprocessing` can give it to another process.",
        &create<false>);
    factory("zeros", "As `empty`, with every bit clear.", &create<true>);
}

} // namespace tensorhold::python
