//! What tensorhold/cupy.py and tensorhold/numba.py build on.

#include "bindings.h"
#include "tensorhold/core/log.h"
#include "tensorhold/detail/interop/arrayAllocator.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/tags.h"

#include <nanobind/stl/tuple.h>

namespace tensorhold::python
{
namespace
{

//! The `param` of CuPy's `CFunctionAllocator`. Never destroyed, since arrays may outlive the interpreter's modules.
struct CupyHooks
{
    //! Gives the handle of CuPy's current stream on a device, or -1 with a Python exception. It needs the GIL.
    using FindStream = std::intptr_t (*)(int device);

    FindStream findStream;
    nb::object makeOutOfMemory; //!< From a size, a device's number and our message to CuPy's exception.
    bool keepsAwake;            //!< No sleepable tag reaches these allocations.
    detail::ArrayAllocator allocator{[this](int device)
        {
            // An array may be dropped while an exception unwinds. A failure here only makes the stream match no other.
            nb::error_scope const pending;
            return reinterpret_cast<cudaStream_t>(findStream(device));
        }};

    [[nodiscard]] void* allocate(std::size_t bytes, int device)
    {
        auto const handle = findStream(device);
        if (handle == -1 && PyErr_Occurred() != nullptr)
        {
            throw nb::python_error{};
        }
        auto* const stream = reinterpret_cast<cudaStream_t>(handle);
        auto const restoreTag = [](detail::TagId const* outer) { detail::exchangeTag(*outer); };
        bool const dropsTag = keepsAwake && detail::isUnderSleepableTag();
        auto const outer = dropsTag ? detail::exchangeTag(0) : detail::TagId{};
        std::unique_ptr<detail::TagId const, decltype(restoreTag)> const atEnd{dropsTag ? &outer : nullptr};
        if (auto* const hit = allocator.allocateIfHit(bytes, device, stream))
        {
            return hit;
        }
        Unlocked const unlocked;
        return allocator.allocate(bytes, device, stream);
    }
};

// CuPy calls these two with the GIL.

void* allocateForCupy(void* hooks, std::size_t bytes, int device) noexcept
{
    auto& self = *static_cast<CupyHooks*>(hooks);
    try
    {
        try
        {
            return self.allocate(bytes, device);
        }
        catch (OutOfMemory const& error)
        {
            auto const exception = self.makeOutOfMemory(bytes, device, error.what());
            PyErr_SetObject(exception.type().ptr(), exception.ptr());
        }
        catch (Error const& error)
        {
            PyErr_SetString(nb::module_::import_("tensorhold").attr("Error").ptr(), error.what());
        }
    }
    catch (nb::python_error& error)
    {
        error.restore();
    }
    catch (std::exception const& error)
    {
        PyErr_SetString(PyExc_MemoryError, error.what());
    }
    // The value at which Cython looks for an exception.
    return reinterpret_cast<void*>(std::intptr_t{-1});
}

void freeForCupy(void* hooks, void* block, int device) noexcept
{
    detail::logFailure([=] { static_cast<CupyHooks*>(hooks)->allocator.free(block, device); });
}

std::tuple<std::uintptr_t, std::uintptr_t, std::uintptr_t> makeCupyHooks(
    std::uintptr_t findStream, nb::object makeOutOfMemory, bool keepsAwake)
{
    auto* const hooks
        = new CupyHooks{reinterpret_cast<CupyHooks::FindStream>(findStream), std::move(makeOutOfMemory), keepsAwake};
    return {reinterpret_cast<std::uintptr_t>(hooks), reinterpret_cast<std::uintptr_t>(&allocateForCupy),
        reinterpret_cast<std::uintptr_t>(&freeForCupy)};
}

std::uintptr_t allocateForAnyStream(std::size_t bytes, int device)
{
    return reinterpret_cast<std::uintptr_t>(
        DevicePool::forDevice(device).allocateForAnyStream(bytes, detail::ArrayAllocator::kAlignment));
}

void freeAfterDevice(std::uintptr_t block, int device)
{
    DevicePool::forDevice(device).freeAfterDevice(reinterpret_cast<void*>(block));
}

} // namespace

void bindArrayLibraries(nb::module_& module)
{
    module.def("_make_cupy_hooks", &makeCupyHooks);
    module.def("_allocate_for_any_stream", &allocateForAnyStream, nb::call_guard<Unlocked>());
    module.def("_free_after_device", &freeAfterDevice, nb::call_guard<Unlocked>());
    module.def("_pool_limit", [](int device) { return DevicePool::forDevice(device).getLimit(); });
}

} // namespace tensorhold::python
