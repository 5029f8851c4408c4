// Which of Python's tag scopes an allocation falls under. tensorhold/_scopes.py opens them and hands them to threads.
//
// PyTorch allocates without the GIL, so the answer cannot come from Python objects. It comes from a list that only
// its own thread touches, and from two fields of that thread's state: the chain of the generators and coroutines that
// are running, and the current context of `contextvars`.

#include "bindings.h"
#include "tensorhold/memory/tags.h"

#include <frameobject.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

namespace tensorhold::python
{
namespace
{

//! One `with th.tag(...)`. Its copies on all threads end together.
struct Scope
{
    detail::TagId tag{};
    std::shared_ptr<std::atomic<bool>> isOpen = std::make_shared<std::atomic<bool>>(true);

    bool operator==(Scope const&) const = default;
};

//! Where a generator or coroutine lies in memory. The address is only compared, never followed.
struct Owner
{
    std::uintptr_t address{};
    std::size_t bytes{};

    //! Each link of a thread's chain of running generators and coroutines is a member of one of them.
    [[nodiscard]] bool has(void const* link) const noexcept
    {
        return reinterpret_cast<std::uintptr_t>(link) - address < bytes;
    }
};

//! asyncio's set of the eager tasks that are taking their first step, on any thread. Only Python 3.12 and 3.13 have it.
PyObject* gEagerTasks{};

//! An eager task takes its first step within the task that creates it, and looks just like a call of `Context.run`.
bool mayBeInEagerTask() noexcept
{
    return PY_VERSION_HEX >= 0x030C0000 && (gEagerTasks == nullptr || PySet_GET_SIZE(gEagerTasks) != 0);
}

//! A scope as one thread has it.
struct ThreadScope
{
    //! The depth of a scope that the whole thread has. Any generator's scope lies within it.
    static constexpr int kOutermost = std::numeric_limits<int>::max();

    Scope scope;
    bool isInherited{};
    PyObject const* context{};   //!< That of the task which opened the scope, if any. It is only compared.
    std::vector<Owner> owners{}; //!< If there are any, one of them must be running.
    bool isHidden{};

    //! How many running generators and coroutines lie between the scope and the present code. Empty if that code is
    //! outside the scope.
    [[nodiscard]] std::optional<int> findDepth() const noexcept
    {
        if (isHidden || !*scope.isOpen)
        {
            return std::nullopt;
        }
        if (owners.empty())
        {
            return kOutermost;
        }
        // The end of the interpreter frees the states of daemon threads.
        auto const* const state = Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
        if (state == nullptr)
        {
            return std::nullopt;
        }
        bool const isSameTask = context == nullptr || context == state->context || !mayBeInEagerTask();
        int depth = 0;
        for (auto const* link = state->exc_info; link != nullptr; link = link->previous_item, ++depth)
        {
            if (std::ranges::any_of(owners, [link](Owner owner) { return owner.has(link); }))
            {
                return depth;
            }
            if (!isSameTask)
            {
                break;
            }
        }
        return std::nullopt;
    }
};

class ThreadScopes
{
public:
    ThreadScopes() = default;
    ThreadScopes(ThreadScopes const&) = delete;
    ThreadScopes& operator=(ThreadScopes const&) = delete;

    ~ThreadScopes()
    {
        if (mOuterTag)
        {
            detail::exchangeTag(*mOuterTag);
        }
    }

    [[nodiscard]] detail::TagId findTag() const noexcept
    {
        auto tag = mOuterTag.value_or(0);
        auto least = ThreadScope::kOutermost;
        for (auto const& each : mScopes)
        {
            if (auto const depth = each.findDepth(); depth && *depth <= least)
            {
                least = *depth;
                tag = each.scope.tag;
            }
        }
        return tag;
    }

    //! The scopes around the present code, the innermost last.
    [[nodiscard]] std::vector<Scope> listActive() const
    {
        auto sorted = mScopes;
        std::ranges::stable_sort(sorted, std::greater{}, &ThreadScope::findDepth);
        std::vector<Scope> active;
        for (auto const& each : sorted)
        {
            if (each.findDepth())
            {
                active.push_back(each.scope);
            }
        }
        return active;
    }

    void add(ThreadScope scope)
    {
        mScopes.push_back(std::move(scope));
    }

    void setHidden(std::vector<Scope> const& scopes, bool isHidden)
    {
        for (auto& each : mScopes)
        {
            if (std::ranges::find(scopes, each.scope) != scopes.end())
            {
                each.isHidden = isHidden;
            }
        }
    }

    void dropInherited()
    {
        std::erase_if(mScopes, [](ThreadScope const& each) { return each.isInherited; });
    }

    //! Forgets the scopes that have ended, and has the library ask for the tag while any are left.
    void refresh()
    {
        std::erase_if(mScopes, [](ThreadScope const& each) { return !*each.scope.isOpen; });
        if (!mScopes.empty() && !mOuterTag)
        {
            mOuterTag = detail::exchangeTag(detail::kAskTagSource);
        }
        else if (mScopes.empty() && mOuterTag)
        {
            detail::exchangeTag(*mOuterTag);
            mOuterTag.reset();
        }
    }

private:
    std::vector<ThreadScope> mScopes;       //!< In the order of their opening.
    std::optional<detail::TagId> mOuterTag; //!< That of the C++ code which called Python, while there are scopes.
};

thread_local ThreadScopes gThreadScopes;

PyObject const* currentContext()
{
    // Python makes a thread's context at its first use.
    if (!nb::steal(PyContext_CopyCurrent()).is_valid())
    {
        throw nb::python_error{};
    }
    return PyThreadState_Get()->context;
}

Scope openScope(detail::TagId tag, nb::list const& owners)
{
    ThreadScope opened{{tag}};
    for (auto const owner : owners)
    {
        opened.context = PyGen_Check(owner.ptr()) == 0 ? currentContext() : nullptr;
        opened.owners.push_back({reinterpret_cast<std::uintptr_t>(owner.ptr()),
            static_cast<std::size_t>(Py_TYPE(owner.ptr())->tp_basicsize)});
    }
    gThreadScopes.add(opened);
    gThreadScopes.refresh();
    return opened.scope;
}

void inheritScopes(std::vector<Scope> const& scopes)
{
    gThreadScopes.dropInherited();
    for (auto const& scope : scopes)
    {
        gThreadScopes.add({scope, true});
    }
    gThreadScopes.refresh();
}

nb::object generatorOf(nb::handle frame)
{
    if (PyFrame_Check(frame.ptr()) == 0)
    {
        throw nb::type_error("expected a frame");
    }
    auto* const typed = reinterpret_cast<PyFrameObject*>(frame.ptr());
#if PY_VERSION_HEX >= 0x030B0000
    auto const generator = nb::steal(PyFrame_GetGenerator(typed));
#else
    auto const generator = nb::borrow(typed->f_gen);
#endif
    return generator.is_valid() ? generator : nb::none();
}

} // namespace

void bindScopes(nb::module_& module)
{
    detail::setTagSource([]() noexcept { return gThreadScopes.findTag(); });

    nb::class_<Scope>{module, "_Scope"}
        .def("close", [](Scope const& scope) { *scope.isOpen = false; })
        .def_prop_ro("is_open", [](Scope const& scope) { return scope.isOpen->load(); })
        .def_ro("tag", &Scope::tag)
        .def(
            "__eq__", [](Scope const& left, Scope const& right) { return left == right; }, nb::is_operator());
    module.def("_open_scope", &openScope);
    module.def("_inherit_scopes", &inheritScopes);
    module.def("_hide_scopes",
        [](std::vector<Scope> const& scopes, bool isHidden) { gThreadScopes.setHidden(scopes, isHidden); });
    module.def("_active_scopes", [] { return gThreadScopes.listActive(); });
    module.def("_refresh_scopes", [] { gThreadScopes.refresh(); });
    module.def("_watch_eager_tasks", [](nb::set tasks) { gEagerTasks = tasks.release().ptr(); });
    module.def("_generator_of", &generatorOf);
}

} // namespace tensorhold::python
