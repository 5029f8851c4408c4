#pragma once

#include "gil.h"
#include "tensor.h"
#include "tensorhold/core/transferOptions.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <chrono>
#include <optional>
#include <string>

// What the binding files share. Everything here needs the GIL.

namespace tensorhold::python
{

namespace nb = nanobind;

void bindStream(nb::module_& module);
void bindTensor(nb::module_& module, nb::class_<Tensor>& type);
//! The slots that the type Tensor must be made with.
[[nodiscard]] PyType_Slot const* getIndexingSlots();
void bindViews(nb::class_<Tensor>& type);
void bindImport(nb::module_& module);
void bindExport(nb::class_<Tensor>& type);
void bindCopy(nb::module_& module, nb::class_<Tensor>& type);
void bindMemory(nb::module_& module);
void bindGrowable(nb::module_& module, nb::class_<Tensor>& type);
void bindSparse(nb::module_& module, nb::class_<Tensor>& type);
void bindTags(nb::module_& module);
void bindSleep(nb::module_& module);
void bindStreamer(nb::module_& module);
void bindScopes(nb::module_& module);
void bindDiagnosis(nb::module_& module);
void bindGroup(nb::module_& module);
void bindShare(nb::module_& module);
void bindCheckpoint(nb::module_& module);
void bindArrayLibraries(nb::module_& module);

//! Raises a Python exception. `format` is that of `PyErr_Format`.
template <typename... Args>
[[noreturn]] void raise(PyObject* type, char const* format, Args... args)
{
    PyErr_Format(type, format, args...);
    throw nb::python_error{};
}

//! For a callback, under Relocked.
template <typename... Args>
nb::object callBack(nb::handle callable, Args const&... args)
{
    auto result = nb::steal(callObject(callable.ptr(), nb::make_tuple(args...).ptr()));
    if (!result.is_valid())
    {
        throw nb::python_error{};
    }
    return result;
}

//! Reports progress to a Python callable, and lets Ctrl-C take effect at each report. Needs no GIL.
[[nodiscard]] inline TransferOptions reportingTo(nb::handle progress)
{
    return {[progress](std::size_t done, std::size_t total)
        {
            Relocked const locked;
            if (PyErr_CheckSignals() != 0)
            {
                throw nb::python_error{};
            }
            callBack(progress, done, total);
        }};
}

//! `name` is an interned string, which makes this quicker than `attr`.
inline nb::object callMethod(nb::handle object, PyObject* name)
{
    auto* const self = object.ptr();
    auto result = nb::steal(PyObject_VectorcallMethod(name, &self, 1, nullptr));
    if (!result.is_valid())
    {
        throw nb::python_error{};
    }
    return result;
}

//! Runs `action`, and turns an Error into a Python exception of `type`.
template <typename Action>
auto raisingAs(PyObject* type, Action const& action)
{
    try
    {
        return action();
    }
    catch (Error const& error)
    {
        raise(type, "%s", error.what());
    }
}

// names.cpp
[[nodiscard]] DataType parseType(nb::handle type);
[[nodiscard]] char const* nameOf(DataType type);
[[nodiscard]] MemoryType parseMemory(std::string const& memory);
[[nodiscard]] char const* nameOf(MemoryType memory);
[[nodiscard]] std::int64_t parseInteger(nb::handle value);
//! A number of bytes, or a text such as "2MiB". `what` names it in the ValueError.
[[nodiscard]] std::size_t parseSize(nb::handle size, char const* what);
[[nodiscard]] std::chrono::milliseconds parseSeconds(double seconds);
[[nodiscard]] Shape parseShape(nb::handle shape);
//! Raises ValueError for a negative extent.
[[nodiscard]] Shape parseExtents(nb::handle extents);
[[nodiscard]] nb::tuple toTuple(Shape const& shape, std::int64_t factor = 1);

// stream.cpp
//! Null unless the program has imported it.
[[nodiscard]] nb::handle findModule(char const* name);
[[nodiscard]] bool isCupyArray(nb::handle object);
//! A new non-blocking stream.
[[nodiscard]] std::shared_ptr<CudaStream> makeStream(int device, int priority);
//! PyTorch's current stream, or else CuPy's, or else the default stream. A CuPy array as `hint` puts CuPy's first.
[[nodiscard]] Queue currentQueue(int device, nb::handle hint = {});
//! PyTorch's current stream, given its handle.
[[nodiscard]] Queue torchQueue(cudaStream_t handle, int device);
//! A Stream, another library's stream, or a handle. None gives currentQueue.
[[nodiscard]] Queue parseQueue(nb::handle stream, int device, nb::handle hint = {});
//! The stream for making a tensor in `memory`, if one `isNeeded`. Raises ValueError if the arguments disagree.
[[nodiscard]] std::optional<Queue> chooseQueue(
    bool isNeeded, MemoryType memory, std::optional<int> device, nb::handle stream, int defaultDevice = -1);
//! Makes `queue` wait for our work on the tensor and, if another library has it too, for the current stream.
void awaitOn(Tensor const& tensor, Queue const& queue);
//! The same for the host. Both end with checkNotMoved.
void awaitOnHost(Tensor const& tensor);
//! Makes the current stream of each other library that has the GPU tensor wait for `queue`, unless either is capturing.
void handBack(Tensor const& tensor, Queue const& queue);
//! Blocks until the work queued so far is done, and returns true. Returns false at once if `queue` is capturing.
bool finishUnlessCapturing(Queue const& queue);
//! Every call that can make us keep another library's tensor ends with this, so that a loop of them piles up none.
void releaseKeptUnlessCapturing(Queue const& queue);

// import.cpp
//! Null unless the type has DLPack's C exchange API in a version that we know.
[[nodiscard]] DLPackExchangeAPI const* findExchange(nb::handle type);
//! The stream on which a library with that API works now.
[[nodiscard]] Queue currentQueue(DLPackExchangeAPI const& exchange, int device);
//! A Tensor, or any DLPack tensor or capsule.
[[nodiscard]] Tensor toTensor(nb::handle object);

// torchMemory.cpp
//! The PyTorch tensor that `managed` is an export of, or null.
template <ManagedDLTensor Managed>
[[nodiscard]] nb::object findTorchTensor(Managed const& managed);
//! Makes the storage of `theirs` the owner of `tensor`, which describes it. PyTorch's own export holds `theirs`
//! instead, which lets go of its memory at `x.data = y` or `x.set_(y)`.
void holdTorchStorage(Tensor const& tensor, nb::handle theirs);
//! Raises BufferError if the memory was PyTorch's, and PyTorch has freed it.
void checkNotMoved(Storage const& storage);
//! For a use that cannot call checkNotMoved, such as another library's. PyTorch then refuses to resize host memory,
//! and a block of our GPU pool outlives a resize.
void keepInPlace(Tensor const& tensor);
//! Each import of a PyTorch storage is a Storage of its own, so the PyTorch storage carries one more, which marks the
//! end of our work through all of them. Null if there has been none, or the memory is not PyTorch's.
[[nodiscard]] Storage* findCommonWork(Storage const& storage);
//! For work that stays on `queue` after the call. Other imports of a PyTorch storage must wait for it, and PyTorch must
//! not reuse memory that a resize frees meanwhile.
void protectQueuedUse(Tensor const& tensor, Queue const& queue);

// tags.cpp
//! The "tags" of `stats`.
[[nodiscard]] nb::dict describeTags(std::optional<int> device);

// copy.cpp
//! A contiguous copy. Without `device` or `stream`, GPU memory stays on its GPU.
[[nodiscard]] Tensor copyOf(
    Tensor tensor, MemoryType memory, DataType type, std::optional<int> device = {}, nb::handle stream = nb::none());

} // namespace tensorhold::python
