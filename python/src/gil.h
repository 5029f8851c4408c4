#pragma once

#include <Python.h>

#include <memory>

namespace tensorhold::python
{

//! Releases the GIL for a scope, if this thread holds it. Unlike nanobind's guard, it does not abort the process when
//! a daemon thread comes back after the interpreter's end.
class Unlocked
{
public:
    Unlocked() noexcept;
    Unlocked(Unlocked const&) = delete;
    Unlocked& operator=(Unlocked const&) = delete;
    ~Unlocked();

private:
    PyThreadState* mState;
};

//! Takes the GIL back for a callback, if an Unlocked of this thread released it. It is as safe at the interpreter's
//! end.
class Relocked
{
public:
    Relocked() noexcept;
    Relocked(Relocked const&) = delete;
    Relocked& operator=(Relocked const&) = delete;
    ~Relocked();

private:
    PyThreadState* mState;
};

//! PyObject_CallObject for a callback, which may release the GIL and come back after the interpreter's end.
[[nodiscard]] PyObject* callObject(PyObject* callable, PyObject* arguments) noexcept;

//! For an object whose end may wait for the GPU, whose work may need a Python thread.
template <typename T>
[[nodiscard]] std::shared_ptr<T> unlockingAtEnd(std::shared_ptr<T> object)
{
    auto* const address = object.get();
    return {address,
        [kept = std::move(object)](T* /*same*/) mutable
        {
            Unlocked const unlocked;
            kept.reset();
        }};
}

//! Takes over a reference. Any thread may drop the result, at any time.
[[nodiscard]] std::shared_ptr<void const> share(PyObject* object);

} // namespace tensorhold::python
