//! The protocols through which other libraries take a Tensor.

#include "bindings.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <nanobind/stl/pair.h>

#include <string_view>

namespace tensorhold::python
{
namespace
{

using Pair = std::optional<std::pair<int, int>>;

template <ManagedDLTensor Managed>
nb::object toCapsule(Tensor const& tensor, DLPackOptions const& options, bool isCopy, bool isForHost)
{
    constexpr bool kIsVersioned = std::same_as<Managed, DLManagedTensorVersioned>;
    static constexpr auto* kName = kIsVersioned ? "dltensor_versioned" : "dltensor";
    auto* const managed
        = raisingAs(PyExc_BufferError, [&] { return toDLPack<Managed>(tensor.ref, tensor.storage, options); });
    if (isForHost)
    {
        managed->dl_tensor.device = {kDLCPU, 0};
    }
    if constexpr (kIsVersioned)
    {
        managed->flags |= isCopy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0;
    }
    auto* const capsule = PyCapsule_New(managed, kName,
        [](PyObject* self)
        {
            // A consumer renames the capsule, and calls the deleter itself.
            if (PyCapsule_IsValid(self, kName) != 0)
            {
                nb::error_scope const keepPendingError;
                auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(self, kName));
                unused->deleter(unused);
            }
        });
    if (capsule == nullptr)
    {
        managed->deleter(managed);
        throw nb::python_error{};
    }
    return nb::steal(capsule);
}

//! Null unless the layout is one that PyTorch does not refuse, but aborts on or ruins the CUDA context with.
char const* findHazard(TensorRef const& ref, bool isForHost)
{
    std::int64_t count = 1;
    for (int axis = 0; axis < ref.shape.nbDims; ++axis)
    {
        if (__builtin_mul_overflow(count, ref.shape.d[axis], &count))
        {
            return "extents whose product overflows";
        }
        if (ref.strides.d[axis] < 0)
        {
            return "negative strides";
        }
    }
    auto const alignment = std::max<std::size_t>(common::getDTypeSizeInBits(ref.type) / 8, 1);
    bool const isMisaligned = reinterpret_cast<std::uintptr_t>(ref.data) % alignment != 0;
    return isMisaligned && !isForHost && ref.getSize() != 0 ? "misaligned elements on a GPU" : nullptr;
}

//! The protocol does not name the consumer, so this looks at the caller's module, past wrappers that pass the call on.
bool isCalledByTorch()
{
    auto* const innermost = reinterpret_cast<PyObject*>(PyEval_GetFrame());
    auto frame = nb::borrow(innermost != nullptr ? innermost : Py_None);
    while (!frame.is_none() && nb::str("__dlpack__").equal(frame.attr("f_code").attr("co_name")))
    {
        frame = frame.attr("f_back");
    }
    return !frame.is_none()
        && std::string_view{nb::str(frame.attr("f_globals").attr("get")("__name__")).c_str()}.starts_with("torch.");
}

//! `consumer` is absent if it may be any stream.
void noteLoan(Tensor const& tensor, std::optional<Queue> const& consumer)
{
    auto& storage = *tensor.storage;
    storage.isLent = true;
    storage.isKnownToCupy = storage.isKnownToCupy || (findModule("cupy") && !isCalledByTorch());
    // The consumer may go on to any stream, and PyTorch's own allocator ignores record_stream on our blocks.
    detail::beginLoan(tensor.ref, std::nullopt);
    if (storage.isForeign && !(consumer && storage.home && storage.home->isSameAs(*consumer)))
    {
        storage.borrower = toDLDevice(tensor.ref).device_id;
    }
}

nb::object exportDLPack(Tensor tensor, std::optional<std::int64_t> stream, Pair const& maxVersion,
    Pair const& wantedDevice, std::optional<bool> copy)
{
    checkAwake("__dlpack__", tensor.ref.data);
    auto const own = toDLDevice(tensor.ref);
    auto const [kind, device] = wantedDevice.value_or(std::pair<int, int>{own.device_type, own.device_id});
    if ((kind != kDLCPU && kind != kDLCUDA) || device < 0)
    {
        raise(PyExc_BufferError, "device (%d, %d) is neither the CPU nor a CUDA device", kind, device);
    }
    bool const isForHost = kind == kDLCPU;
    bool const isThere
        = isForHost ? tensor.ref.memory != MemoryType::kGPU : tensor.isOnDevice() && device == own.device_id;
    if (!isThere && copy == false)
    {
        raise(PyExc_BufferError, "%s memory cannot reach device (%d, %d) without a copy", nameOf(tensor.ref.memory),
            kind, device);
    }
    bool const isCopy = !isThere || copy == true;
    if (isCopy)
    {
        tensor = copyOf(tensor, isForHost ? MemoryType::kCPU : MemoryType::kGPU, tensor.ref.type,
            isForHost ? std::nullopt : std::optional{device});
    }
    if (auto const* const hazard = findHazard(tensor.ref, isForHost); hazard != nullptr && isCalledByTorch())
    {
        raise(PyExc_BufferError, "PyTorch cannot take %s, as in %R%s", hazard, nb::cast(tensor).ptr(),
            isCopy ? "" : "; pass copy=True");
    }

    keepInPlace(tensor);
    DLPackOptions options{.isReadOnly = tensor.isReadOnly};
    std::optional<Queue> consumer;
    if (isForHost)
    {
        awaitOnHost(tensor);
        tensor.storage->isLent = true;
    }
    else if (stream != -1)
    {
        consumer = parseQueue(nb::int_(stream.value_or(1)), device);
        awaitOn(tensor, *consumer);
        options.consumer = consumer->stream;
    }
    auto capsule = maxVersion && maxVersion->first >= 1
        ? toCapsule<DLManagedTensorVersioned>(tensor, options, isCopy, isForHost)
        : toCapsule<DLManagedTensor>(tensor, options, isCopy, isForHost);
    if (!isForHost)
    {
        noteLoan(tensor, consumer);
        releaseKeptUnlessCapturing(consumer ? *consumer : currentQueue(device));
    }
    return capsule;
}

//! What NumPy's array interface and CUDA's have in common.
nb::dict toArrayInterface(Tensor const& tensor, PyObject* refusal)
{
    auto const& ref = tensor.ref;
    auto const& info = getDataTypeInfo(ref.type);
    if (info.numpyCode == nullptr)
    {
        raise(refusal, "NumPy has no %s; use DLPack, or convert with to(dtype=...)", nameOf(ref.type));
    }
    nb::dict result;
    result["version"] = 3;
    result["shape"] = toTuple(ref.shape);
    result["typestr"] = std::string{info.bits == 8 ? "|" : "<"}.append(info.numpyCode);
    result["strides"] = ref.isContiguous() ? nb::object{nb::none()} : toTuple(ref.strides, info.bits / 8);
    result["data"]
        = nb::make_tuple(ref.getSize() != 0 ? reinterpret_cast<std::uintptr_t>(ref.data) : 0, tensor.isReadOnly);
    return result;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): another thread may resize the caller's.
nb::dict exportCudaArray(Tensor tensor)
{
    // Consumers probe with hasattr, and go on to another protocol after an AttributeError.
    if (!tensor.isOnDevice())
    {
        raise(PyExc_AttributeError, "a tensor in %s memory has no __cuda_array_interface__", nameOf(tensor.ref.memory));
    }
    if (auto const* const hazard = findHazard(tensor.ref, false))
    {
        raise(PyExc_BufferError, "PyTorch may be the consumer, and cannot take %s; use DLPack", hazard);
    }
    checkAwake("__cuda_array_interface__", tensor.ref.data);
    auto result = toArrayInterface(tensor, PyExc_AttributeError);
    // PyTorch ignores the stream, and goes on with its current one.
    auto const queue = currentQueue(toDLDevice(tensor.ref).device_id);
    awaitOn(tensor, queue);
    keepInPlace(tensor);
    noteLoan(tensor, std::nullopt);
    releaseKeptUnlessCapturing(queue);
    result["stream"] = reinterpret_cast<std::uintptr_t>(queue.stream.get());
    return result;
}

nb::object exportArray(Tensor tensor, nb::handle type, std::optional<bool> copy)
{
    using namespace nb::literals;
    bool const isCopied = tensor.ref.memory == MemoryType::kGPU;
    if (isCopied)
    {
        if (copy == false)
        {
            raise(PyExc_ValueError, "%s", "NumPy cannot take gpu memory without a copy");
        }
        tensor = copyOf(tensor, MemoryType::kCPU, tensor.ref.type);
    }
    auto interface = toArrayInterface(tensor, PyExc_TypeError);
    awaitOnHost(tensor);
    if (copy != true)
    {
        keepInPlace(tensor);
    }
    tensor.storage->isLent = true;
    if (tensor.ref.getSize() == 0)
    {
        // NumPy takes no null address.
        interface["data"] = nb::make_tuple(reinterpret_cast<std::uintptr_t>(&kDataTypes), tensor.isReadOnly);
    }
    bool const mayReachGpu = tensor.ref.memory != MemoryType::kCPU && common::getDeviceCount() != 0;
    // The array keeps this object as its base, and with it the memory.
    std::shared_ptr<void const> const loan{tensor.storage.get(),
        [tensor, device = mayReachGpu ? common::getDevice() : -1](void const*)
        { detail::logFailure([&] { detail::endLoan(tensor.ref, device); }); }};
    nb::capsule const owner{
        new auto{loan}, [](void* held) noexcept { delete static_cast<std::shared_ptr<void const>*>(held); }};
    auto const base
        = nb::module_::import_("types").attr("SimpleNamespace")("__array_interface__"_a = interface, "owner"_a = owner);
    auto const numpy = nb::module_::import_("numpy");
    if (copy == true || !(type.is_none() || numpy.attr("dtype")(type).equal(interface["typestr"])))
    {
        // NumPy is about to read every element.
        checkCommitted("__array__", tensor.ref);
    }
    // Before version 2, NumPy has no copy=None.
    return copy && !isCopied ? numpy.attr("array")(base, type, "copy"_a = copy == true)
                             : numpy.attr("asarray")(base, type);
}

} // namespace

void bindExport(nb::class_<Tensor>& type)
{
    using namespace nb::literals;
    type.def("__dlpack__", &exportDLPack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
            "dl_device"_a = nb::none(), "copy"_a = nb::none(),
            "A DLPack capsule. The consumer's `stream` is made to wait for the tensor; -1 orders nothing.")
        .def(
            "__dlpack_device__",
            [](Tensor const& self)
            {
                auto const place = toDLDevice(self.ref);
                return std::pair<int, int>{place.device_type, place.device_id};
            },
            "DLPack's device type and index. Pinned memory counts as CPU, and managed as CUDA.")
        .def_prop_ro("__cuda_array_interface__", &exportCudaArray, "Version 3, for gpu and managed memory.")
        .def("__array__", &exportArray, "dtype"_a = nb::none(), "copy"_a = nb::none(),
            "A NumPy array that shares the memory, or a copy of gpu memory. Waits for queued work on the tensor.");
}

} // namespace tensorhold::python
