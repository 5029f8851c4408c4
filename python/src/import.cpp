//! `from_dlpack`.

#include "bindings.h"

namespace tensorhold::python
{
namespace
{

//! Known once a type of PyTorch's has been looked up.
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
    auto tensor = adopt(managed);
    if (auto const theirs = findTorchTensor(*managed); theirs.is_valid())
    {
        holdTorchStorage(tensor, theirs);
    }
    return tensor;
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
            nb::inst_name(object).c_str());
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
    tensor.storage->isKnownToCupy = isCupyArray(object);
    if (queue)
    {
        setReadyOn(*tensor.storage, *queue);
    }
    return tensor;
}

//! PyTorch's DLPack export drops a conjugation or negation that is pending.
void checkResolved(nb::handle object, TensorRef const& ref)
{
    static auto* const isConj = PyUnicode_InternFromString("is_conj");
    static auto* const isNeg = PyUnicode_InternFromString("is_neg");
    bool const isComplex = ref.type == DataType::kCOMPLEX64 || ref.type == DataType::kCOMPLEX128;
    if ((isComplex && callMethod(object, isConj).is(Py_True)) || callMethod(object, isNeg).is(Py_True))
    {
        raise(PyExc_BufferError, "%s",
            "the tensor is a lazy conjugate or negative; call resolve_conj() or resolve_neg() first");
    }
}

Tensor fromTorch(DLPackExchangeAPI const& exchange, nb::handle object)
{
    DLTensor described{};
    if (exchange.dltensor_from_py_object_no_sync(object.ptr(), &described) != 0)
    {
        nb::python_error const error;
        raise(PyExc_BufferError, "PyTorch cannot share this tensor: %S", error.value().ptr());
    }
    Tensor tensor{raisingAs(PyExc_BufferError, [&] { return toTensorRef(described); }), std::make_shared<Storage>()};
    auto& storage = *tensor.storage;
    holdTorchStorage(tensor, object);
    storage.isForeign = true;
    storage.exchange = &exchange;
    checkResolved(object, tensor.ref);
    if (tensor.isOnDevice())
    {
        auto const queue = currentQueue(exchange, described.device.device_id);
        setReadyOn(storage, queue);
        if (queue.isLasting)
        {
            storage.home = queue;
        }
        if (storage.torch)
        {
            storage.torch->tensor = share(object.inc_ref().ptr());
        }
    }
    return tensor;
}

Tensor fromExchange(DLPackExchangeAPI const& exchange, nb::handle object)
{
    DLManagedTensorVersioned* managed{};
    if (exchange.managed_tensor_from_py_object_no_sync(object.ptr(), &managed) != 0)
    {
        throw nb::python_error{};
    }
    auto tensor = adopt(managed);
    tensor.storage->exchange = &exchange;
    if (tensor.isOnDevice())
    {
        setReadyOn(*tensor.storage, currentQueue(exchange, toDLDevice(tensor.ref).device_id));
    }
    return tensor;
}

DLPackExchangeAPI const* lookUpExchange(nb::handle type)
{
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
    if (auto const torch = findModule("torch"); torch && exchange != nullptr
        && exchange->dltensor_from_py_object_no_sync != nullptr
        && capsule.is(nb::getattr(torch.attr("Tensor"), "__dlpack_c_exchange_api__", nb::none())))
    {
        gTorchExchange = exchange;
    }
    return exchange;
}

Tensor importAny(nb::handle object)
{
    auto tensor = toTensor(object);
    if (auto& memory = tensor.storage->torch)
    {
        memory->isImported = true;
        // The program may give its tensor another storage later.
        memory->tensor.reset();
    }
    return tensor;
}

} // namespace

DLPackExchangeAPI const* findExchange(nb::handle type)
{
    // A cache of the latest types. It keeps them alive, so that no new type can get a cached one's address.
    static std::array<std::pair<nb::handle, DLPackExchangeAPI const*>, 8> known{};
    static std::size_t oldest = 0;
    for (auto const& [knownType, exchange] : known)
    {
        if (type.is(knownType))
        {
            return exchange;
        }
    }
    auto const* const exchange = lookUpExchange(type);
    std::exchange(known[oldest++ % known.size()], {type.inc_ref(), exchange}).first.dec_ref();
    return exchange;
}

Queue currentQueue(DLPackExchangeAPI const& exchange, int device)
{
    void* handle{};
    if (exchange.current_work_stream(kDLCUDA, device, &handle) != 0)
    {
        throw nb::python_error{};
    }
    auto* const stream = static_cast<cudaStream_t>(handle);
    return &exchange == gTorchExchange ? torchQueue(stream, device) : Queue::of(stream, device, false);
}

Tensor toTensor(nb::handle object)
{
    static nb::handle const ownType = nb::type<Tensor>();
    if (object.type().is(ownType))
    {
        auto const& tensor = nb::cast<Tensor const&>(object);
        checkNotMoved(*tensor.storage);
        return {tensor.ref, tensor.storage, tensor.isReadOnly};
    }
    if (auto const* const exchange = findExchange(object.type()))
    {
        return (exchange == gTorchExchange ? fromTorch : fromExchange)(*exchange, object);
    }
    return PyCapsule_CheckExact(object.ptr()) ? fromCapsule(object) : fromProtocol(object);
}

void bindImport(nb::module_& module)
{
    module.def("from_dlpack", &importAny, nb::arg(),
        "Shares the memory of a DLPack tensor or capsule, without a copy.\n\n"
        "Later work on the result waits for the producer's stream. Raises BufferError for a type, device or layout\n"
        "that a Tensor cannot have. So does any use of its memory once PyTorch has reallocated the tensor.");
}

} // namespace tensorhold::python
