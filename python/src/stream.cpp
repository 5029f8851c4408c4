//! `Stream`, and the choice of stream for each call.

#include "bindings.h"
#include "tensorhold/device/captureGuard.h"

#include <unordered_set>

namespace tensorhold::python
{
namespace
{

struct Stream
{
    std::shared_ptr<CudaStream> stream;
};

//! A CaptureGuard for a `with` block. It may wait for other threads' driver calls, so it lets go of the GIL.
struct CaptureScope
{
    StreamRef stream;
    std::unique_ptr<CaptureGuard> guard{};
};

cudaStream_t toHandle(nb::handle value)
{
    auto const handle = parseInteger(value);
    // No address lies in the first page, and the driver would read whatever it is given.
    constexpr std::int64_t kFirstAddress = 4096;
    if (handle < 0 || (handle > 2 && handle < kFirstAddress))
    {
        raise(PyExc_ValueError, "%R is not the handle of a CUDA stream", value.ptr());
    }
    return reinterpret_cast<cudaStream_t>(handle);
}

std::optional<Queue> findTorchQueue(int device)
{
    auto const torch = findModule("torch");
    static bool isInitialised = false;
    isInitialised = isInitialised || (torch && nb::cast<bool>(torch.attr("cuda").attr("is_initialized")()));
    if (!torch || !isInitialised)
    {
        return std::nullopt;
    }
    if (auto const* const exchange = findExchange(torch.attr("Tensor")))
    {
        return currentQueue(*exchange, device);
    }
    return torchQueue(toHandle(torch.attr("cuda").attr("current_stream")(device).attr("cuda_stream")), device);
}

Queue cupyQueue(int device)
{
    auto const cupy = findModule("cupy");
    return Queue::of(
        cupy ? toHandle(cupy.attr("cuda").attr("get_current_stream")(device).attr("ptr")) : nullptr, device, false);
}

//! Calls `order` with the current stream of each other library that has the GPU tensor, if that stream is not `queue`
//! and neither of the two is capturing.
template <typename Order>
void forEachOtherStream(Tensor const& tensor, Queue const& queue, Order const& order)
{
    auto const& storage = *tensor.storage;
    if (!tensor.isOnDevice() || !(storage.isLent || storage.isForeign))
    {
        return;
    }
    auto const visit = [&](Queue const& other)
    {
        if (!other.isSameAs(queue) && !detail::isStreamCapturing(queue.stream)
            && !detail::isStreamCapturing(other.stream))
        {
            order(other.stream);
        }
    };
    auto const device = toDLDevice(tensor.ref).device_id;
    if (storage.exchange != nullptr)
    {
        visit(currentQueue(*storage.exchange, device));
    }
    if (storage.isKnownToCupy)
    {
        visit(cupyQueue(device));
    }
    // A library that we cannot name is taken to work on PyTorch's stream, or else on CuPy's or the default one.
    if (storage.isLent || (storage.exchange == nullptr && !storage.isKnownToCupy))
    {
        auto const torch = findTorchQueue(device);
        visit(torch ? *torch : cupyQueue(device));
    }
}

//! Blocks until our work on the memory is done.
void finishWork(Storage& storage)
{
    // The copies keep the stream alive while another thread changes the storage. A forked child has no GPU to wait for.
    if (auto const last = storage.last; last && common::getDeviceCount() != 0)
    {
        auto const ready = storage.ready;
        auto const operations = storage.operations;
        {
            Unlocked const unlocked;
            ready.synchronize();
        }
        if (storage.operations == operations)
        {
            storage.ready = {};
            storage.last.reset();
        }
    }
}

} // namespace

nb::handle findModule(char const* name)
{
    auto* const module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
    return module != Py_None ? module : nullptr;
}

bool isCupyArray(nb::handle object)
{
    auto const cupy = findModule("cupy");
    return cupy && nb::isinstance(object, cupy.attr("ndarray"));
}

std::shared_ptr<CudaStream> makeStream(int device, int priority)
{
    auto const previous = common::getDevice();
    common::setDevice(device);
    std::shared_ptr<void> const restore{
        nullptr, [previous](void*) { detail::logFailure([&] { common::setDevice(previous); }); }};
    return std::make_shared<CudaStream>(cudaStreamNonBlocking, priority);
}

Queue torchQueue(cudaStream_t handle, int device)
{
    // PyTorch never destroys a stream of its own. It numbers those, and an ExternalStream has its handle for an id.
    static auto& own = *new std::unordered_set<cudaStream_t>;
    bool isOwn = handle == nullptr || own.contains(handle);
    if (auto const torch = isOwn ? nb::handle{} : findModule("torch"))
    {
        auto const id = parseInteger(torch.attr("cuda").attr("current_stream")(device).attr("stream_id"));
        isOwn = id != reinterpret_cast<std::intptr_t>(handle);
        if (isOwn)
        {
            own.insert(handle);
        }
    }
    return Queue::of(handle, device, isOwn);
}

Queue currentQueue(int device, nb::handle hint)
{
    if (!hint || !isCupyArray(hint))
    {
        auto const* const exchange = hint ? findExchange(hint.type()) : nullptr;
        auto const queue = exchange != nullptr ? currentQueue(*exchange, device) : findTorchQueue(device);
        if (queue && (exchange != nullptr || queue->stream.get() != cudaStreamLegacy))
        {
            return *queue;
        }
    }
    return cupyQueue(device);
}

Queue parseQueue(nb::handle stream, int device, nb::handle hint)
{
    if (stream.is_none())
    {
        return currentQueue(device, hint);
    }
    if (nb::isinstance<Stream>(stream))
    {
        auto const& own = nb::cast<Stream const&>(stream).stream;
        return {*own, true, own};
    }
    auto handle = nb::borrow(stream);
    if (nb::hasattr(stream, "__cuda_stream__"))
    {
        handle = stream.attr("__cuda_stream__")()[1];
    }
    else if (nb::hasattr(stream, "cuda_stream") || nb::hasattr(stream, "ptr"))
    {
        handle = stream.attr(nb::hasattr(stream, "ptr") ? "ptr" : "cuda_stream");
    }
    else if (!PyLong_Check(stream.ptr()))
    {
        raise(
            PyExc_TypeError, "stream is a Stream, a stream of PyTorch or CuPy, a handle or None, not %R", stream.ptr());
    }
    auto* const raw = toHandle(handle);
    return Queue::of(raw, detail::getStreamDevice(detail::onDevice(raw, device)), false);
}

std::optional<Queue> chooseQueue(
    bool isNeeded, MemoryType memory, std::optional<int> device, nb::handle stream, int defaultDevice)
{
    if (device && memory != MemoryType::kGPU)
    {
        raise(PyExc_ValueError, "device=%d needs gpu memory, not %s", *device, nameOf(memory));
    }
    if (!isNeeded)
    {
        return std::nullopt;
    }
    auto queue = parseQueue(stream, device ? *device : defaultDevice >= 0 ? defaultDevice : common::getDevice());
    if (device && queue.stream.getDevice() != *device)
    {
        raise(PyExc_ValueError, "the stream is of device %d, not %d", queue.stream.getDevice(), *device);
    }
    return queue;
}

void awaitOn(Tensor const& tensor, Queue const& queue)
{
    auto const& storage = *tensor.storage;
    if (tensor.ref.memory != MemoryType::kCPU && (storage.isLent || storage.isForeign))
    {
        auto const device = tensor.isOnDevice() ? toDLDevice(tensor.ref).device_id : queue.stream.getDevice();
        orderStreams(currentQueue(device).stream, queue.stream);
        if (findModule("cupy"))
        {
            // PyTorch and CuPy each have a current stream, and the one above is only one of them.
            forEachOtherStream(tensor, queue, [&](StreamRef other) { orderStreams(other, queue.stream); });
        }
    }
    storage.ready.holdBack(queue.stream);
    if (auto const* const common = findCommonWork(storage))
    {
        common->ready.holdBack(queue.stream);
    }
    checkNotMoved(storage);
}

void awaitOnHost(Tensor const& tensor)
{
    auto& storage = *tensor.storage;
    if (tensor.isOnDevice())
    {
        auto const queue = currentQueue(toDLDevice(tensor.ref).device_id);
        storage.ready.holdBack(queue.stream);
        storage.markUsedOn(queue);
    }
    finishWork(storage);
    if (auto* const common = findCommonWork(storage))
    {
        finishWork(*common);
    }
    checkNotMoved(storage);
}

void handBack(Tensor const& tensor, Queue const& queue)
{
    forEachOtherStream(tensor, queue, [&](StreamRef other) { orderStreams(queue.stream, other); });
}

bool finishUnlessCapturing(Queue const& queue)
{
    Unlocked const unlocked;
    if (detail::isStreamCapturing(queue.stream))
    {
        return false;
    }
    StreamMark::following(queue.stream).synchronize();
    return true;
}

void releaseKeptUnlessCapturing(Queue const& queue)
{
    if (!detail::isStreamCapturing(queue.stream))
    {
        releaseKept();
    }
}

void bindStream(nb::module_& module)
{
    using namespace nb::literals;
    auto const handleOf = [](Stream const& self) { return reinterpret_cast<std::uintptr_t>(self.stream->get()); };
    nb::class_<Stream>(
        module, "Stream", "A non-blocking CUDA stream. It lives until the tensors that used it are gone.")
        .def(
            "__init__",
            [](Stream* self, std::optional<int> device, int priority)
            { new (self) Stream{makeStream(device.value_or(common::getDevice()), priority)}; },
            "device"_a = nb::none(), "priority"_a = 0, "Creates one on `device`, or the current GPU. Lower runs first.")
        .def_prop_ro("handle", handleOf, "The `cudaStream_t`, as an integer.")
        .def_prop_ro(
            "device", [](Stream const& self) { return self.stream->getDevice(); }, "The index of its GPU.")
        .def(
            "synchronize",
            [](Stream const& self)
            {
                {
                    Unlocked const unlocked;
                    self.stream->synchronize();
                }
                releaseKept();
            },
            "Blocks until the queued work is done.")
        .def(
            "wait",
            [](Stream const& self, nb::handle other)
            { orderStreams(parseQueue(other, self.stream->getDevice()).stream, *self.stream); },
            "other"_a.none(), "Makes later work wait for what is queued on `other`. None is the current stream.")
        .def("__cuda_stream__", [handleOf](Stream const& self) { return nb::make_tuple(0, handleOf(self)); })
        .def("__repr__",
            [handleOf](Stream const& self) {
                return nb::str("tensorhold.Stream(handle={:#x}, device={})")
                    .format(handleOf(self), self.stream->getDevice());
            });
    nb::class_<CaptureScope>(module, "_CaptureGuard")
        .def("__init__", [](CaptureScope* self, nb::handle handle) { new (self) CaptureScope{toHandle(handle)}; })
        .def(
            "__enter__", [](CaptureScope& self) { self.guard = std::make_unique<CaptureGuard>(self.stream); },
            nb::call_guard<Unlocked>())
        .def("__exit__",
            [](CaptureScope& self, nb::args const& /*exception*/)
            {
                Unlocked const unlocked;
                self.guard.reset();
            });
}

} // namespace tensorhold::python
