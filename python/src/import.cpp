//! `from_dlpack`.

#include "bindings.h"

namespace tensorhold::python
{
namespace
{

//! PyTorch never destroys its streams, so an import from it need record no event.
DLPackExchangeAPI const* gTorchExchange{};

template <ManagedDLTensor Managed>
Tensor adopt(Managed* managed)
{
    auto imported = raisingAs(PyExc_BufferError, [managed] { return fromDLPack(managed); });
    auto storage = std::make_shared<Storage>();
    storage->owner = std::move(imported.owner);
    storage->isForeign = true;
    return {imported.ref, std::move(storage), imported.isReadOnly};
}

template <ManagedDLTensor Managed>
Tensor consume(nb::handle capsule, char const* name, char const* usedName)
{
    auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
    PyCapsule_SetName(capsule.ptr(), usedName);
    return adopt(managed);
}

Tensor fromCapsule(nb::handle capsule)
{
    if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0)
    {
        return consume<DLManagedTensorVersioned>(capsule, "dltensor_versioned", "used_dltensor_versioned");
    }
    if (PyCapsule_IsValid(capsule.ptr(), "dltensor") == 0)
    {
        raise(PyExc_BufferError, "%R is not a DLPack capsule, or has been consumed already", capsule.ptr());
    }
    return consume<DLManagedTensor>(capsule, "dltensor", "used_dltensor");
}

//! Says that the producer's work is on `queue`, without counting as a use of ours.
void setReadyOn(Storage& storage, Queue const& queue)
{
    storage.markUsedOn(queue);
    storage.operations = 0;
}

Tensor fromProtocol(nb::handle object)
{
    using namespace nb::literals;
    if (!nb::hasattr(object, "__dlpack__") || !nb::hasattr(object, "__dlpack_device__"))
    {
        raise(PyExc_TypeError, "a tensor needs __dlpack__ and __dlpack_device__, which '%s' lacks",
            Py_TYPE(object.ptr())->tp_name);
    }
    auto const place = object.attr("__dlpack_device__")();
    std::optional<Queue> queue;
    nb::dict arguments;
    if (auto const kind = parseInteger(place[0]); kind == kDLCUDA || kind == kDLCUDAManaged)
    {
        queue = currentQueue(nb::cast<int>(place[1]), object);
        arguments["stream"] = reinterpret_cast<std::uintptr_t>(queue->stream.get());
    }
    nb::object capsule;
    try
    {
        capsule = object.attr("__dlpack__")(
            "max_version"_a = nb::make_tuple(kDLPackVersion.major, kDLPackVersion.minor), **arguments);
    }
    catch (nb::python_error const& error)
    {
        if (!error.matches(PyExc_TypeError))
        {
            throw;
        }
        capsule = object.attr("__dlpack__")(**arguments);
    }
    auto tensor = fromCapsule(capsule);
    if (queue)
    {
        setReadyOn(*tensor.storage, *queue);
    }
    return tensor;
}

Tensor fromExchange(DLPackExchangeAPI const& exchange, nb::handle object)
{
    DLManagedTensorVersioned* managed{};
    if (exchange.managed_tensor_from_py_object_no_sync(object.ptr(), &managed) != 0)
    {
        // The protocol says more clearly what is wrong.
        PyErr_Clear();
        return fromProtocol(object);
    }
    auto tensor = adopt(managed);
    if (tensor.ref.type == DataType::kCOMPLEX64 || tensor.ref.type == DataType::kCOMPLEX128)
    {
        // Only there does PyTorch refuse a tensor whose conjugation is pending.
        return fromProtocol(object);
    }
    if (tensor.isOnDevice())
    {
        auto const queue = currentQueue(exchange, toDLDevice(tensor.ref).device_id);
        setReadyOn(*tensor.storage, queue);
        if (&exchange == gTorchExchange)
        {
            tensor.storage->home = queue;
        }
    }
    return tensor;
}

} // namespace

DLPackExchangeAPI const* findExchange(nb::handle type)
{
    // The latest type that has one. It is kept alive, so that no other gets its address.
    static nb::handle knownType;
    static DLPackExchangeAPI const* known{};
    if (type.is(knownType))
    {
        return known;
    }
    auto const capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0)
    {
        return nullptr;
    }
    auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    while (header != nullptr && header->version.major != kDLPackVersion.major)
    {
        header = header->prev_api;
    }
    auto const* const exchange = reinterpret_cast<DLPackExchangeAPI const*>(header);
    if (auto const torch = findModule("torch");
        torch && capsule.is(nb::getattr(torch.attr("Tensor"), "__dlpack_c_exchange_api__", nb::none())))
    {
        gTorchExchange = exchange;
    }
    known = exchange;
    std::exchange(knownType, type.inc_ref()).dec_ref();
    return exchange;
}

Queue currentQueue(DLPackExchangeAPI const& exchange, int device)
{
    void* handle{};
    if (exchange.current_work_stream(kDLCUDA, device, &handle) != 0)
    {
        throw nb::python_error{};
    }
    return Queue::of(static_cast<cudaStream_t>(handle), device, &exchange == gTorchExchange);
}

Tensor toTensor(nb::handle object)
{
    static nb::handle const ownType = nb::type<Tensor>();
    if (object.type().is(ownType))
    {
        return nb::cast<Tensor const&>(object);
    }
    if (auto const* const exchange = findExchange(object.type()))
    {
        return fromExchange(*exchange, object);
    }
    return PyCapsule_CheckExact(object.ptr()) ? fromCapsule(object) : fromProtocol(object);
}

void bindImport(nb::module_& module)
{
    module.def("from_dlpack", &toTensor, nb::arg(),
        "Shares the memory of a DLPack tensor or capsule, without a copy.\n\n"
        "Later work on the result waits for the producer's stream. Raises BufferError for a type, device or layout\n"
        "that a Tensor cannot have.");
}

} // namespace tensorhold::python
