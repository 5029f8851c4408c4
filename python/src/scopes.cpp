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
    bool isOfTask{};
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

//! A scope as one thread has it.
struct ThreadScope
{
    //! The depth of a scope that the whole thread has. Any generator's scope lies within it.
    static constexpr int kOutermost = std::numeric_limits<int>::max();

    Scope scope;
    bool isInherited{};
    PyObject const* context{};   //!< If set, code in other contexts belongs to other tasks. It is only compared.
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
        if (owners.empty() && context == nullptr)
        {
            return kOutermost;
        }
        // The end of the interpreter frees the states of daemon threads.
        auto const* const state = Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
        if (state == nullptr)
        {
            return std::nullopt;
        }
        bool const isSameTask = context == nullptr || context == state->context;
        if (owners.empty())
        {
            return isSameTask ? std::optional{kOutermost} : std::nullopt;
        }
        int depth = 0;
        for (auto const* link = state->exc_info; link != nullptr; link = link->previous_item, ++depth)
        {
            if (std::ranges::any_of(owners, [link](Owner owner) { return owner.has(link); }))
            {
                return depth;
            }
            if (!isSameTask)
            {
                break; // An eager task takes its first step within the task that creates it.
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

    //! Forgets the scopes that have ended, and has the library ask for the tag while any are left. Returns whether so.
    bool refresh()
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
        return !mScopes.empty();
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
        opened.scope.isOfTask = PyGen_Check(owner.ptr()) == 0;
        opened.owners.push_back({reinterpret_cast<std::uintptr_t>(owner.ptr()),
            static_cast<std::size_t>(Py_TYPE(owner.ptr())->tp_basicsize)});
    }
    opened.context = opened.scope.isOfTask ? currentContext() : nullptr;
    gThreadScopes.add(opened);
    return opened.scope;
}

void inheritScopes(std::vector<Scope> const& scopes, bool isForOneJob)
{
    // A thread that a task has started may go on to serve other tasks, each in that task's context, as AnyIO's do.
    auto const* const context = isForOneJob ? nullptr : currentContext();
    gThreadScopes.dropInherited();
    for (auto const& scope : scopes)
    {
        gThreadScopes.add({scope, true, scope.isOfTask ? context : nullptr});
    }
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
        .def(
            "__eq__", [](Scope const& left, Scope const& right) { return left == right; }, nb::is_operator());
    module.def("_open_scope", &openScope);
    module.def("_inherit_scopes", &inheritScopes);
    module.def("_hide_scopes",
        [](std::vector<Scope> const& scopes, bool isHidden) { gThreadScopes.setHidden(scopes, isHidden); });
    module.def("_active_scopes", [] { return gThreadScopes.listActive(); });
    module.def("_refresh_scopes", [] { return gThreadScopes.refresh(); });
    module.def("_generator_of", &generatorOf);
}

} // namespace tensorhold::python
