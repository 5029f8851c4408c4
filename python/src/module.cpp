#include "bindings.h"
#include "interpreter.h"

// NOLINTNEXTLINE(readability-identifier-naming,performance-unnecessary-value-param): the macro's own code
NB_MODULE(_core, module)
{
    using namespace tensorhold;
    using namespace tensorhold::python;

    bindInterpreter(module);
    // Another library may hold a tensor until after the interpreter's end.
    nb::set_leak_warnings(false);
    module.attr("__version__") = TENSORHOLD_VERSION;

    nb::exception<Error> const error{module, "Error", PyExc_RuntimeError};
    error.attr("__doc__") = "A failed precondition or CUDA call.";
    nb::exception<OutOfMemory> const outOfMemory{
        module, "OutOfMemory", nb::make_tuple(error, nb::handle{PyExc_MemoryError})};
    outOfMemory.attr("__doc__") = "Memory ran out, or a limit was reached. The next request that fits succeeds.";
    nb::register_exception_translator(
        [](std::exception_ptr const& thrown, void* pythonType)
        {
            try
            {
                std::rethrow_exception(thrown);
            }
            catch (std::bad_alloc const& failure)
            {
                // The library's own kind gives the size. A bare one comes from a container of the standard library.
                bool const isBare = typeid(failure) == typeid(std::bad_alloc);
                PyErr_SetString(static_cast<PyObject*>(pythonType),
                    isBare ? "out of CPU memory for Tensorhold's bookkeeping" : failure.what());
            }
        },
        outOfMemory.ptr());

    nb::class_<Tensor> type{module, "Tensor", nb::is_final(), nb::pooled(), nb::type_slots{getIndexingSlots()},
        "A strided view of memory that it keeps alive. Functions such as `empty`, `from_dlpack` and `load` make one."};
    bindStream(module);
    bindTensor(module, type);
    bindViews(type);
    bindImport(module);
    bindExport(type);
    bindCopy(module, type);
    bindMemory(module);
    bindGrowable(module, type);
    bindSparse(module, type);
    bindTags(module);
    bindSleep(module);
    bindStreamer(module);
    bindScopes(module);
    bindDiagnosis(module);
    bindGroup(module);
    bindShare(module);
    bindCheckpoint(module);
    bindArrayLibraries(module);
}
