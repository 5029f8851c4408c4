#include "interpreter.h"

#include "bindings.h"

#include <dlfcn.h>
#include <frameobject.h>
#include <nanobind/eval.h>

#include <atomic>
#include <optional>

namespace tensorhold::python
{
namespace
{

#ifdef Py_LIMITED_API

// Both are documented functions of CPython. Looking them up gives a clear error should a later version drop one.
PyThreadState* (*gGetRunningState)(){};
PyObject* (*gGetGenerator)(PyFrameObject*){};

template <typename Function>
void lookUp(Function*& function, char const* name)
{
    function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
    if (function == nullptr)
    {
        raise(PyExc_ImportError, "this Python lacks %s, which Tensorhold needs: upgrade Tensorhold", name);
    }
}

void lookUpFunctions()
{
    lookUp(gGetRunningState, Py_Version >= 0x030D0000 ? "PyThreadState_GetUnchecked" : "_PyThreadState_UncheckedGet");
    lookUp(gGetGenerator, "PyFrame_GetGenerator");
}

constexpr std::optional<StateLayout> kDeclaredLayout{};

#else

#if PY_VERSION_HEX >= 0x030D0000
constexpr auto gGetRunningState = &PyThreadState_GetUnchecked;
#else
constexpr auto gGetRunningState = &_PyThreadState_UncheckedGet;
#endif
#if PY_VERSION_HEX >= 0x030B0000
constexpr auto gGetGenerator = &PyFrame_GetGenerator;
#else
constexpr auto gGetGenerator = [](PyFrameObject* frame) { return Py_XNewRef(frame->f_gen); };
#endif

void lookUpFunctions() {}

constexpr std::optional kDeclaredLayout{StateLayout{offsetof(PyThreadState, exc_info),
    offsetof(_PyErr_StackItem, previous_item), offsetof(PyThreadState, context), offsetof(PyThreadState, context_ver)}};

#endif

//! The offset of the first of `count` words that points into `target`. No word after that one is read.
std::size_t findPointerInto(Footprint target, void const* object, std::size_t count, char const* what)
{
    for (std::size_t offset = 0; offset < count * sizeof(void*); offset += sizeof(void*))
    {
        if (target.has(StateLayout::readPointer(object, offset)))
        {
            return offset;
        }
    }
    throw Error{std::string{"a tag's scope cannot follow generators and tasks on this Python, whose "} + what
        + " was not found: upgrade Tensorhold"};
}

//! Calls `inspect` within two generators and a context of its own. Its caller is a plain function, so that the thread's
//! current frame does not lie in a generator, as the links of the chain do.
constexpr char kExperiment[] = R"(
def call(): return inspect(inner, outer, context)
def run_inner(): yield call()
def run_outer(): yield next(inner)
inner, outer, context = run_inner(), run_outer(), __import__("contextvars").Context()
context.run(list, outer)
inner.close()
)";

//! Finds each field by putting the thread in a known state, and looking for the word that shows it.
StateLayout probeLayout()
{
    // Python 3.10 to 3.15 have these fields within the first 32 words of the state, and the first 4 of a link.
    constexpr std::size_t kStateWords = 48;
    constexpr std::size_t kLinkWords = 4;
    auto* const state = PyThreadState_Get();
    StateLayout layout;
    nb::dict names;
    names["__builtins__"] = nb::builtins();
    names["inspect"] = nb::cpp_function(
        [&](nb::handle inner, nb::handle outer, nb::handle context)
        {
            layout.innermostLink = findPointerInto(Footprint::of(inner), state, kStateWords, "running generator");
            layout.outerLink = findPointerInto(
                Footprint::of(outer), layout.getInnermostLink(state), kLinkWords, "chain of generators");
            layout.context = findPointerInto(Footprint::of(context), state, kStateWords, "current context");
        });
    nb::exec(kExperiment, names, names);

    // The count follows the context, and rises by one on entering and by one on leaving.
    layout.contextVersion = layout.context + sizeof(void*);
    auto const before = layout.countContextSwitches(state);
    names["context"].attr("run")(nb::builtins()["int"]);
    auto const switches = layout.countContextSwitches(state) - before;
    names.clear();
    // A signal handler or a finaliser may have run meanwhile, and switched too.
    if (switches < 2 || switches > 1000)
    {
        throw Error{
            "a tag's scope cannot follow tasks on this Python, which does not count changes of context: upgrade "
            "Tensorhold"};
    }
    return layout;
}

nb::tuple listOffsets(StateLayout const& layout)
{
    return nb::make_tuple(layout.innermostLink, layout.outerLink, layout.context, layout.contextVersion);
}

} // namespace

PyThreadState* findRunningState() noexcept
{
    return gGetRunningState();
}

nb::object generatorOf(nb::handle frame)
{
    // Never released, since it may be needed until the interpreter's end.
    static nb::handle frameType;
    if (!frameType.is_valid())
    {
        frameType = nb::object{nb::module_::import_("types").attr("FrameType")}.release();
    }
    if (!frame.type().is(frameType))
    {
        throw nb::type_error("expected a frame");
    }
    auto const generator = nb::steal(gGetGenerator(reinterpret_cast<PyFrameObject*>(frame.ptr())));
    return generator.is_valid() ? generator : nb::none();
}

StateLayout const& StateLayout::get()
{
    // The probe may release the GIL, so it must not run under the lock that guards a static's initialisation.
    static auto layout = kDeclaredLayout;
    if (!layout)
    {
        auto const probed = probeLayout();
        if (!layout) // Another thread may have been quicker, and be reading it.
        {
            layout = probed;
        }
    }
    return *layout;
}

std::uint64_t StateLayout::countContextSwitches(PyThreadState* state) const noexcept
{
    return std::atomic_ref{*reinterpret_cast<std::uint64_t*>(reinterpret_cast<std::byte*>(state) + contextVersion)};
}

Footprint Footprint::of(nb::handle object)
{
    return {reinterpret_cast<std::uintptr_t>(object.ptr()), nb::cast<std::size_t>(object.type().attr("__basicsize__"))};
}

void bindInterpreter(nb::module_& module)
{
    lookUpFunctions();
    module.def("_generator_of", &generatorOf);
    // For the test that holds the probe to the headers.
    module.def("_probed_state_layout", [] { return listOffsets(probeLayout()); });
    module.def("_state_layout", [] { return listOffsets(StateLayout::get()); });
}

} // namespace tensorhold::python
