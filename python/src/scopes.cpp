// Which of Python's tag scopes an allocation falls under. tensorhold/_scopes.py opens them and hands them to threads.
//
// PyTorch allocates without the GIL, so the answer cannot come from Python objects. It comes from a list that only
// its own thread touches, and from two fields of that thread's state: the chain of the generators and coroutines that
// are running, and the current context of `contextvars`.

#include "bindings.h"
#include "interpreter.h"
#include "tensorhold/memory/tags.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace tensorhold::python
{
namespace
{

//! Tells any thread how often one thread has changed its context, as every event loop does between two tasks.
class ContextSwitches
{
public:
    //! Needs the GIL.
    [[nodiscard]] static std::shared_ptr<ContextSwitches> ofThisThread()
    {
        using Pointer = std::shared_ptr<ContextSwitches>;
        constexpr char const* kKey = "tensorhold.context_switches";
        // Python clears this dictionary before it frees the thread's state.
        auto const locals = nb::borrow<nb::dict>(PyThreadState_GetDict());
        if (!locals.contains(kKey))
        {
            locals[kKey] = nb::capsule{new Pointer{std::make_shared<ContextSwitches>()},
                [](void* held) noexcept
                {
                    std::unique_ptr<Pointer> const switches{static_cast<Pointer*>(held)};
                    std::scoped_lock const lock{(*switches)->mMutex};
                    (*switches)->mThread = nullptr;
                }};
        }
        return *static_cast<Pointer*>(nb::cast<nb::capsule>(locals[kKey]).data());
    }

    //! Zero once the thread has ended.
    [[nodiscard]] std::uint64_t count() noexcept
    {
        std::scoped_lock const lock{mMutex};
        return mThread != nullptr ? mLayout->countContextSwitches(mThread) : 0;
    }

private:
    std::mutex mMutex;
    StateLayout const* mLayout{&StateLayout::get()};
    PyThreadState* mThread{PyThreadState_Get()};
};

//! What all copies of a scope share.
struct ScopeState
{
    std::atomic<bool> isOpen{true};
    std::atomic<bool> hasMissed{};             //!< Whether a thread has allocated while isInDoubt held.
    std::atomic<std::uint64_t> turns{};        //!< How often asyncio has run code that is outside the scope.
    std::shared_ptr<ContextSwitches> switches; //!< Stands in for `turns` under a loop that does not report them.

    [[nodiscard]] std::uint64_t countTurns() const noexcept
    {
        return switches ? switches->count() : turns.load();
    }
};

//! One `with th.tag(...)`. Its copies on all threads end together.
struct Scope
{
    detail::TagId tag{};
    std::shared_ptr<ScopeState> state = std::make_shared<ScopeState>();
    std::optional<std::uint64_t> lentAt{};             //!< The turn at which a new thread got this copy.
    std::shared_ptr<std::atomic<bool>> isJobRunning{}; //!< Of the pool's job that this copy comes from, if any.

    bool operator==(Scope const& other) const noexcept
    {
        return state == other.state;
    }

    //! True if another task has run since the scope was lent to this thread. That task may have handed the thread work
    //! too, which cannot be told from the scope's own.
    [[nodiscard]] bool isInDoubt() const noexcept
    {
        return lentAt && !(isJobRunning && *isJobRunning) && *lentAt != state->countTurns();
    }

    //! The copy for a new thread.
    [[nodiscard]] Scope lend() const
    {
        auto lent = *this;
        lent.lentAt = lentAt.value_or(state->countTurns());
        return lent;
    }
};

//! asyncio's set of the eager tasks that are taking their first step, on any thread. Only Python 3.12 and 3.13 have it.
PyObject* gEagerTasks{};

//! An eager task takes its first step within the task that creates it, and looks just like a call of `Context.run`.
//! PySet_Size only reads a count, so it does without the GIL.
bool mayBeInEagerTask() noexcept
{
    return PY_VERSION_HEX >= 0x030C0000 && (gEagerTasks == nullptr || PySet_Size(gEagerTasks) != 0);
}

//! A scope as one thread has it.
struct ThreadScope
{
    //! The depth of a scope that the whole thread has. Any generator's scope lies within it.
    static constexpr int kOutermost = std::numeric_limits<int>::max();

    Scope scope;
    bool isInherited{};
    void const* context{};           //!< That of the task which opened the scope, if any. It is only compared.
    std::vector<Footprint> owners{}; //!< Generators and coroutines. If there are any, one of them must be running.
    StateLayout const* layout{};     //!< Set if there are owners.
    std::uintptr_t task{};           //!< The `id` of the asyncio task that opened the scope, if any.
    bool isHidden{};
    std::uintptr_t greenlet{}; //!< The `id` of the greenlet that has the scope, once that has switched to another.
    bool isSwitchedOut{};      //!< Whether another greenlet is running.

    //! How many running generators and coroutines lie between the scope and the present code. Empty if that code
    //! does not run within the scope.
    [[nodiscard]] std::optional<int> findDepth() const noexcept
    {
        if (isHidden || isSwitchedOut || !scope.state->isOpen)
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
        int depth = 0;
        for (auto const* link = layout->getInnermostLink(state); link != nullptr;
             link = layout->getOuterLink(link), ++depth)
        {
            if (std::ranges::any_of(owners, [link](Footprint owner) { return owner.has(link); }))
            {
                return depth;
            }
        }
        return std::nullopt;
    }

    //! Whether an eager task lies between the scope and the present code, which then has no outer scope either.
    [[nodiscard]] bool isCutOff(int depth) const noexcept
    {
        return context != nullptr && depth != 0 && mayBeInEagerTask()
            && context != layout->getContext(PyGILState_GetThisThreadState());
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
        ThreadScope const* innermost{};
        auto least = ThreadScope::kOutermost;
        for (auto const& each : mScopes)
        {
            if (auto const depth = each.findDepth(); depth && *depth <= least)
            {
                least = *depth;
                innermost = &each;
            }
        }
        if (innermost == nullptr || innermost->isCutOff(least))
        {
            return mOuterTag.value_or(0);
        }
        if (innermost->scope.isInDoubt())
        {
            innermost->scope.state->hasMissed = true;
            return mOuterTag.value_or(0);
        }
        return innermost->scope.tag;
    }

    //! The scopes around the present code, the innermost last.
    [[nodiscard]] std::vector<Scope> listActive() const
    {
        auto sorted = mScopes;
        std::ranges::stable_sort(sorted, std::greater{}, &ThreadScope::findDepth);
        std::vector<Scope> active;
        for (auto const& each : sorted)
        {
            auto const depth = each.findDepth();
            if (depth && each.isCutOff(*depth))
            {
                active.clear();
            }
            else if (depth)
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

    //! Counts a turn for each scope that neither belongs to the task about to run, nor is among those that it keeps.
    void countTurn(std::vector<Scope> const& kept, std::uintptr_t task)
    {
        for (auto const& each : mScopes)
        {
            if ((task == 0 || each.task != task) && std::ranges::find(kept, each.scope) == kept.end())
            {
                ++each.scope.state->turns;
            }
        }
    }

    //! Keeps each scope to the greenlet that was running when it was added. A repeated call changes no scope's owner.
    void switchGreenlet(std::uintptr_t origin, std::uintptr_t target)
    {
        for (auto& each : mScopes)
        {
            each.greenlet = each.greenlet != 0 ? each.greenlet : origin;
            each.isSwitchedOut = each.greenlet != target;
            if (each.isSwitchedOut && !each.isInherited)
            {
                ++each.scope.state->turns;
            }
        }
    }

    //! Leaves the scopes of a greenlet that has ended to none, since a new one may get its `id`.
    void endGreenlet(std::uintptr_t ended)
    {
        std::erase_if(mScopes, [ended](ThreadScope const& each) { return each.greenlet == ended; });
    }

    //! Replaces the scopes that came from another thread. Any that was not lent to a new thread belongs to the
    //! job that a thread pool is about to run.
    void inherit(std::vector<Scope> scopes)
    {
        std::erase_if(mScopes, [](ThreadScope const& each) { return each.isInherited && !each.isSwitchedOut; });
        if (mIsJobRunning)
        {
            *mIsJobRunning = false;
        }
        mIsJobRunning = scopes.empty() ? nullptr : std::make_shared<std::atomic<bool>>(true);
        for (auto& scope : scopes)
        {
            if (!scope.lentAt)
            {
                scope.isJobRunning = mIsJobRunning;
            }
            add({std::move(scope), true});
        }
        refresh();
    }

    //! Forgets the scopes that have ended, and has the library ask for the tag while any are left.
    void refresh()
    {
        std::erase_if(mScopes, [](ThreadScope const& each) { return !each.scope.state->isOpen; });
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
    std::shared_ptr<std::atomic<bool>> mIsJobRunning;
};

thread_local ThreadScopes gThreadScopes;

void const* currentContext()
{
    // Python makes a thread's context at its first use.
    nb::module_::import_("contextvars").attr("copy_context")();
    return StateLayout::get().getContext(PyThreadState_Get());
}

Scope openScope(detail::TagId tag, nb::list const& owners, std::uintptr_t task, bool isLoopSilent)
{
    ThreadScope opened{{tag}};
    opened.task = task;
    if (isLoopSilent)
    {
        opened.scope.state->switches = ContextSwitches::ofThisThread();
    }
    for (auto const owner : owners)
    {
        bool const isGenerator = owner.type().is(nb::module_::import_("types").attr("GeneratorType"));
        opened.layout = &StateLayout::get();
        opened.context = isGenerator ? nullptr : currentContext();
        opened.owners.push_back(Footprint::of(owner));
    }
    gThreadScopes.add(opened);
    gThreadScopes.refresh();
    return opened.scope;
}

} // namespace

void bindScopes(nb::module_& module)
{
    detail::setTagSource([]() noexcept { return gThreadScopes.findTag(); });

    nb::class_<Scope>{module, "_Scope", nb::is_final()}
        .def("close", [](Scope const& scope) { scope.state->isOpen = false; })
        .def_prop_ro("is_open", [](Scope const& scope) { return scope.state->isOpen.load(); })
        .def_prop_ro("has_missed", [](Scope const& scope) { return scope.state->hasMissed.load(); })
        .def("lend", &Scope::lend)
        .def_ro("tag", &Scope::tag)
        .def(
            "__eq__", [](Scope const& left, Scope const& right) { return left == right; }, nb::is_operator());
    module.def("_open_scope", &openScope);
    module.def("_inherit_scopes", [](std::vector<Scope> scopes) { gThreadScopes.inherit(std::move(scopes)); });
    module.def("_count_turn",
        [](std::vector<Scope> const& kept, std::uintptr_t task) { gThreadScopes.countTurn(kept, task); });
    module.def("_hide_scopes",
        [](std::vector<Scope> const& scopes, bool isHidden) { gThreadScopes.setHidden(scopes, isHidden); });
    module.def("_switch_greenlet",
        [](std::uintptr_t origin, std::uintptr_t target) { gThreadScopes.switchGreenlet(origin, target); });
    module.def("_end_greenlet", [](std::uintptr_t ended) { gThreadScopes.endGreenlet(ended); });
    module.def("_active_scopes", [] { return gThreadScopes.listActive(); });
    module.def("_refresh_scopes", [] { gThreadScopes.refresh(); });
    module.def("_watch_eager_tasks", [](nb::set tasks) { gEagerTasks = tasks.release().ptr(); });
}

} // namespace tensorhold::python
