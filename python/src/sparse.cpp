//! `sparse`, and the members of a Tensor that commit and count its pages.

#include "bindings.h"
#include "tensorhold/tensor/sparseTensor.h"

namespace tensorhold::python
{
namespace
{

Tensor makeSparse(
    nb::handle extents, nb::handle dtype, std::string const& memoryName, std::optional<int> device, nb::handle pageSize)
{
    auto const memory = parseMemory(memoryName);
    if (memory != MemoryType::kGPU && memory != MemoryType::kCPU)
    {
        raise(PyExc_ValueError, "only cpu and gpu memory can be sparse, not %s", nameOf(memory));
    }
    auto const queue = chooseQueue(memory == MemoryType::kGPU, memory, device, nb::none());
    auto tensor
        = Tensor::describe(parseExtents(extents), parseType(dtype), memory, queue ? queue->stream.getDevice() : -1);
    auto const pageBytes = pageSize.is_none() ? std::nullopt : std::optional{parseSize(pageSize, "a page size")};

    Unlocked const unlocked;
    auto owner = std::make_shared<SparseMemory>(tensor.getBytes(), memory, tensor.ref.device, pageBytes);
    tensor.ref.data = owner->data();
    tensor.storage = std::make_shared<Storage>();
    tensor.storage->owner = unlockingAtEnd(std::move(owner));
    return tensor;
}

//! It is found by the address, so that an import of an exported sparse tensor has it too.
SparseMemory requireSparse(Tensor const& tensor, char const* member, PyObject* error = PyExc_ValueError)
{
    checkNotMoved(*tensor.storage);
    auto memory = SparseMemory::containing(tensor.ref.data);
    if (!memory)
    {
        raise(error, "%s is only for a tensor from sparse() or a view of one, and not for %R", member,
            nb::cast(tensor).ptr());
    }
    return std::move(*memory);
}

} // namespace

void bindSparse(nb::module_& module, nb::class_<Tensor>& type)
{
    using namespace nb::literals;
    module.def("sparse", &makeSparse, "shape"_a, "dtype"_a = "float32", "memory"_a = "cpu", nb::kw_only(),
        "device"_a = nb::none(), "page_size"_a = nb::none(),
        "A tensor of up to 1 TiB in 'cpu' or 'gpu' memory that has no pages until a view of it is committed.\n\n"
        "`page_size` is a power of two from 2 to 128 MiB, as a number or as '2MiB'. By default it is a 512th of the\n"
        "tensor, within those bounds. Other libraries must not touch elements that have no page.");
    type.def(
        "commit",
        [](Tensor const& self)
        {
            requireSparse(self, "commit");
            Unlocked const unlocked;
            commit(self.ref);
        },
        "Backs every page that holds an element of this view of a sparse tensor. New pages read as zero.\n\n"
        "It does not wait for running kernels. After an error nothing has changed.");
    type.def(
        "decommit",
        [](Tensor const& self)
        {
            requireSparse(self, "decommit");
            Unlocked const unlocked;
            decommit(self.ref);
        },
        "Gives up the pages that lie wholly inside this view of a sparse tensor. No other element changes.\n\n"
        "They return to the pool once the work queued on the device is done. The call does not wait for that.");
    type.def_prop_ro(
        "committed_bytes",
        [](Tensor const& self)
        {
            auto const memory = requireSparse(self, "committed_bytes", PyExc_AttributeError);
            Unlocked const unlocked;
            return memory.getCommittedBytes();
        },
        "The size of all committed pages of the sparse tensor, also of those outside this view.");
    type.def_prop_ro(
        "page_size",
        [](Tensor const& self) { return requireSparse(self, "page_size", PyExc_AttributeError).getPageBytes(); },
        "The bytes in each page of the sparse tensor.");
}

} // namespace tensorhold::python
