//! Memory that PyTorch owns. Holding a storage does not hold its memory: `resize_`, `share_memory_` and operators with
//! `out=` free that and give the storage other memory.

#include "bindings.h"
#include "tensorhold/memory/devicePool.h"

#include <map>

namespace tensorhold::python
{
namespace
{

nb::handle objectOf(std::shared_ptr<void const> const& shared)
{
    return static_cast<PyObject const*>(shared.get());
}

//! Where the memory of an UntypedStorage is now. That of a wrapper such as a DTensor has none.
TorchMemory locate(nb::handle storage)
{
    static auto* const getAddress = PyUnicode_InternFromString("data_ptr");
    auto* const self = storage.ptr();
    auto const address = nb::steal(PyObject_VectorcallMethod(getAddress, &self, 1, nullptr));
    PyErr_Clear();
    auto const begin = address.is_valid() ? nb::cast<std::uintptr_t>(address) : 0;
    return {begin, begin != 0 ? begin + nb::len(storage) : 0};
}

bool isResizable(Storage const& storage)
{
    static auto* const resizable = PyUnicode_InternFromString("resizable");
    return callMethod(objectOf(storage.owner), resizable).is(Py_True);
}

//! A PyTorch tensor on the storage.
nb::object viewAsBytes(Storage const& storage)
{
    using namespace nb::literals;
    auto const torch = nb::module_::import_("torch");
    auto const theirs = objectOf(storage.owner);
    return torch.attr("empty")(0, "dtype"_a = torch.attr("uint8"), "device"_a = theirs.attr("device"))
        .attr("set_")(theirs);
}

//! PyTorch records an event on each stream that it was told of whenever it frees the memory, and the caller's stream
//! may be gone by then. So it is told of this one, which lasts, and does nothing but wait for the others.
struct Relay
{
    std::shared_ptr<CudaStream> ours;
    nb::object theirs;
};

Relay const& relayOf(int device)
{
    // Never destroyed, like the streams in it.
    static auto& relays = *new std::map<int, Relay>;
    if (!relays.contains(device))
    {
        auto ours = makeStream(device, 0);
        auto theirs = nb::module_::import_("torch.cuda")
                          .attr("ExternalStream")(reinterpret_cast<std::uintptr_t>(ours->get()), device);
        relays.try_emplace(device, Relay{std::move(ours), std::move(theirs)});
    }
    return relays.at(device);
}

//! PyTorch's pinned cache has no `record_stream`, and learns of a stream only from a copy on it.
void recordOnPinned(Storage const& storage, Relay const& relay)
{
    using namespace nb::literals;
    auto const firstByte = viewAsBytes(storage).attr("narrow")(0, 0, 1);
    auto const onRelay = nb::module_::import_("torch.cuda").attr("stream")(relay.theirs);
    onRelay.attr("__enter__")();
    std::shared_ptr<void> const leave{nullptr,
        [&](void*) { detail::logFailure([&] { onRelay.attr("__exit__")(nb::none(), nb::none(), nb::none()); }); }};
    firstByte.attr("to")(relay.theirs.attr("device"), "non_blocking"_a = true);
}

bool isOnOurAllocator()
{
    auto const shim = findModule("tensorhold.torch");
    return shim && shim.attr("is_installed")().is(Py_True);
}

//! The attribute of an UntypedStorage that holds its common work. PyTorch keeps it for as long as the storage lives.
nb::handle commonWorkName()
{
    static auto* const name = PyUnicode_InternFromString("_tensorhold_work");
    return name;
}

void markCommonWork(Storage const& storage, Queue const& queue)
{
    if (findCommonWork(storage) == nullptr)
    {
        nb::setattr(objectOf(storage.owner), commonWorkName(),
            nb::capsule{new Storage, [](void* work) noexcept { delete static_cast<Storage*>(work); }});
    }
    auto& common = *findCommonWork(storage);
    // The new mark must also cover what another thread queued meanwhile.
    common.ready.holdBack(queue.stream);
    common.markUsedOn(queue);
}

//! A deleter is known by its address, which an export of any tensor shows.
template <ManagedDLTensor Managed>
auto findTorchDeleter(nb::handle torch)
{
    using namespace nb::literals;
    constexpr bool kIsVersioned = std::same_as<Managed, DLManagedTensorVersioned>;
    auto const capsule = torch.attr("_C").attr(kIsVersioned ? "_to_dlpack_versioned" : "_to_dlpack")(
        torch.attr("empty")(0, "device"_a = "cpu"));
    return static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), PyCapsule_GetName(capsule.ptr())))->deleter;
}

} // namespace

template <ManagedDLTensor Managed>
nb::object findTorchTensor(Managed const& managed)
{
    // PyTorch's context is an at::Tensor, which is one pointer, followed by the DLPack tensor itself.
    auto const* const context = static_cast<void* const*>(managed.manager_ctx);
    auto const torch = findModule("torch");
    if (!torch || context == nullptr || static_cast<void const*>(context + 1) != &managed)
    {
        return {};
    }
    static decltype(managed.deleter) deleter{};
    if (deleter == nullptr)
    {
        deleter = findTorchDeleter<Managed>(torch);
    }
    return managed.deleter == deleter ? torch.attr("_C").attr("_wrap_tensor_impl")(nb::capsule{*context})
                                      : nb::object{};
}

template nb::object findTorchTensor(DLManagedTensor const&);
template nb::object findTorchTensor(DLManagedTensorVersioned const&);

void holdTorchStorage(Tensor const& tensor, nb::handle theirs)
{
    static auto* const getStorage = PyUnicode_InternFromString("untyped_storage");
    auto owner = callMethod(theirs, getStorage);
    if (auto const& ref = tensor.ref; ref.getSize() != 0)
    {
        std::int64_t elements = 1; // PyTorch has no negative strides.
        for (int axis = 0; axis < ref.shape.nbDims; ++axis)
        {
            elements += (ref.shape.d[axis] - 1) * ref.strides.d[axis];
        }
        auto const begin = reinterpret_cast<std::uintptr_t>(ref.data);
        auto const end = begin + elements * common::getDTypeSizeInBits(ref.type) / 8;
        auto const& memory = tensor.storage->torch.emplace(locate(owner));
        if (begin < memory.begin || end > memory.end)
        {
            raise(PyExc_BufferError, "%s",
                "the tensor's elements are not in its storage: that was resized, or the tensor only wraps another");
        }
    }
    tensor.storage->owner = share(owner.release().ptr());
}

void checkNotMoved(Storage const& storage)
{
    if (!storage.torch)
    {
        return;
    }
    if (auto const now = locate(objectOf(storage.owner));
        now.begin != storage.torch->begin || now.end < storage.torch->end)
    {
        raise(PyExc_BufferError, "%s",
            "PyTorch has freed this tensor's memory since from_dlpack, as resize_, share_memory_ and out= do; call "
            "from_dlpack again");
    }
}

void keepInPlace(Tensor const& tensor)
{
    auto& storage = *tensor.storage;
    checkNotMoved(storage);
    if (!storage.torch || std::exchange(storage.torch->isKeptInPlace, true) || !isResizable(storage))
    {
        return;
    }
    if (tensor.isOnDevice())
    {
        auto const* const address = reinterpret_cast<void const*>(storage.torch->begin);
        if (auto* const pool = DevicePool::owning(address))
        {
            storage.torch->hold = std::make_shared<DevicePool::Hold>(pool->hold(address, HoldOn::kADDRESS));
        }
        return;
    }
    // This call is PyTorch's only way to make a storage refuse resizing. It raises RuntimeError without NumPy, which
    // the export itself does not need.
    try
    {
        viewAsBytes(storage).attr("numpy")();
    }
    catch (nb::python_error const& error)
    {
        if (!error.matches(PyExc_RuntimeError))
        {
            throw;
        }
    }
}

Storage* findCommonWork(Storage const& storage)
{
    // Unlike getattr, hasattr builds no exception for a miss.
    return storage.torch && nb::hasattr(objectOf(storage.owner), commonWorkName())
        ? static_cast<Storage*>(nb::cast<nb::capsule>(objectOf(storage.owner).attr(commonWorkName())).data())
        : nullptr;
}

void protectQueuedUse(Tensor const& tensor, Queue const& queue)
{
    auto& storage = *tensor.storage;
    if (!storage.torch)
    {
        return;
    }
    markCommonWork(storage, queue);
    if (storage.home && storage.home->isSameAs(queue))
    {
        return;
    }
    auto& memory = *storage.torch;
    bool const isPinned = !tensor.isOnDevice();
    if (isPinned && memory.isImported)
    {
        keepInPlace(tensor);
    }
    // The copy itself has told our own pools of the use. A graph's operands must outlive it, as PyTorch's must.
    bool const isOurs = isPinned ? isOnOurAllocator() : DevicePool::owning(tensor.ref.data) != nullptr;
    if (isOurs || detail::isStreamCapturing(queue.stream) || !isResizable(storage))
    {
        return;
    }
    auto const& relay = relayOf(isPinned ? queue.stream.getDevice() : tensor.ref.device);
    orderStreams(queue.stream, *relay.ours);
    if (isPinned)
    {
        recordOnPinned(storage, relay);
        return;
    }
    static auto* const recordStream = PyUnicode_InternFromString("record_stream");
    if (!memory.tensor)
    {
        memory.tensor = share(viewAsBytes(storage).release().ptr());
    }
    objectOf(memory.tensor).attr(recordStream)(relay.theirs);
}

} // namespace tensorhold::python
