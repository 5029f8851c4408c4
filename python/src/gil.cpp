#include "gil.h"

#include "interpreter.h"

#include <unistd.h>

namespace tensorhold::python
{
namespace
{

//! What this thread's latest Unlocked released. PyGILState_Ensure would look for it in an interpreter that may be gone.
thread_local PyThreadState* released = nullptr;

//! PyGILState_Check says yes to every thread once there has been a second interpreter.
bool holdsGil() noexcept
{
    auto const* const running = findRunningState();
    return running != nullptr && running == PyGILState_GetThisThreadState();
}

//! Before 3.14, Python ends a thread that asks too late for the GIL by unwinding it, which aborts in a destructor. This
//! parks the thread, as later versions do.
template <typename Action>
void parkIfTooLate(Action const& action) noexcept
{
    try
    {
        action();
    }
    catch (...)
    {
        for (;;)
        {
            pause();
        }
    }
}

void drop(PyObject* object) noexcept
{
    parkIfTooLate(
        [object]
        {
            if (holdsGil())
            {
                Py_DECREF(object);
            }
            else if (Py_IsInitialized() != 0)
            {
                auto const state = PyGILState_Ensure();
                Py_DECREF(object);
                PyGILState_Release(state);
            }
        });
}

} // namespace

Unlocked::Unlocked() noexcept
    : mState{holdsGil() ? PyEval_SaveThread() : nullptr}
{
    released = mState != nullptr ? mState : released;
}

Unlocked::~Unlocked()
{
    if (mState != nullptr)
    {
        parkIfTooLate([this] { PyEval_RestoreThread(mState); });
    }
}

Relocked::Relocked() noexcept
    : mState{holdsGil() ? nullptr : released}
{
    if (mState != nullptr)
    {
        parkIfTooLate([this] { PyEval_RestoreThread(mState); });
    }
}

Relocked::~Relocked()
{
    if (mState != nullptr)
    {
        released = PyEval_SaveThread();
    }
}

PyObject* callObject(PyObject* callable, PyObject* arguments) noexcept
{
    PyObject* result = nullptr;
    parkIfTooLate([&] { result = PyObject_CallObject(callable, arguments); });
    return result;
}

std::shared_ptr<void const> share(PyObject* object)
{
    return {object, &drop};
}

} // namespace tensorhold::python
