//! `growable` and `Tensor.resize`.

#include "bindings.h"

namespace tensorhold::python
{
namespace
{

//! A tensor's pointer to its storage also holds a lease on its bytes. Views and exports copy that pointer, so a shrink
//! takes no page from under them.
struct Leased
{
    std::shared_ptr<Storage> storage;
    GrowableMemory::Lease lease;
};

//! `storage` holds no lease.
Tensor leaseFor(std::shared_ptr<Storage> const& storage, Shape const& shape, DataType type)
{
    auto const& memory = storage->growable.value();
    auto tensor = Tensor::describe(shape, type, memory.getMemoryType(), memory.getDevice());
    auto const bytes = tensor.getBytes();
    if (bytes > memory.getMaxBytes())
    {
        raise(PyExc_ValueError, "shape %R takes %zu bytes, but the reserved maximum is %zu", toTuple(shape).ptr(),
            bytes, memory.getMaxBytes());
    }
    Unlocked const unlocked;
    auto lease = unlockingAtEnd(memory.lease(bytes));
    tensor.ref.data = memory.data();
    tensor.storage = {std::make_shared<Leased>(Leased{storage, std::move(lease)}), storage.get()};
    tensor.canResize = true;
    return tensor;
}

Tensor makeGrowable(nb::handle extents, nb::handle maxExtents, nb::handle dtype, std::string const& memoryName,
    std::optional<int> device)
{
    auto const shape = parseExtents(extents);
    auto const type = parseType(dtype);
    auto const memory = parseMemory(memoryName);
    auto const maxBytes = Tensor::describe(parseExtents(maxExtents), type, memory, -1).getBytes();
    if (memory != MemoryType::kGPU && memory != MemoryType::kCPU)
    {
        raise(PyExc_ValueError, "only cpu and gpu memory can grow in place, not %s", nameOf(memory));
    }
    auto const queue = chooseQueue(memory == MemoryType::kGPU, memory, device, nb::none());
    auto const index = queue ? queue->stream.getDevice() : -1;
    auto const storage = std::make_shared<Storage>();
    {
        Unlocked const unlocked;
        storage->growable = GrowableMemory{maxBytes, memory, index};
        storage->owner = std::make_shared<GrowableMemory>(*storage->growable);
    }
    return leaseFor(storage, shape, type);
}

void resize(Tensor& self, nb::handle extents)
{
    if (!self.canResize)
    {
        raise(PyExc_ValueError, "only a tensor from growable() can be resized, and no view of one; this is %R",
            nb::cast(self).ptr());
    }
    auto resized = leaseFor(self.storage->shared_from_this(), parseExtents(extents), self.ref.type);
    // The old lease ends only once the tensor is whole again, since that lets other threads run.
    std::swap(self, resized);
}

} // namespace

void bindGrowable(nb::module_& module, nb::class_<Tensor>& type)
{
    using namespace nb::literals;
    module.def("growable", &makeGrowable, "shape"_a, "max_shape"_a, "dtype"_a = "float32", "memory"_a = "cpu",
        nb::kw_only(), "device"_a = nb::none(),
        "An uninitialised tensor in 'cpu' or 'gpu' memory that `resize` can take to any size up to that of "
        "`max_shape`.");
    type.def("resize", &resize, "shape"_a,
        "Changes the shape of a growable tensor in place. Its address and its elements, in row-major order, stay.\n\n"
        "New elements are uninitialised. Earlier views and exports keep their shapes and their memory. After an error\n"
        "nothing has changed.");
}

} // namespace tensorhold::python
