#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

// What we need of CPython beyond its limited API. A build for one version of Python takes it from the headers. A build
// for the stable ABI finds it in the interpreter that is running.

namespace tensorhold::python
{

//! Must come before any other function here. Raises ImportError if this Python lacks one of them.
void bindInterpreter(nanobind::module_& module);

//! The thread state that is running, or null. Before Python 3.12 it may be another thread's. Needs no GIL.
[[nodiscard]] PyThreadState* findRunningState() noexcept;

//! The generator or coroutine that `frame` belongs to, or None.
[[nodiscard]] nanobind::object generatorOf(nanobind::handle frame);

//! Reads the fields of a thread's state that tell which task is running. That needs no GIL.
struct StateLayout
{
    // Offsets in bytes.
    std::size_t innermostLink{};  //!< Of PyThreadState::exc_info.
    std::size_t outerLink{};      //!< Of _PyErr_StackItem::previous_item.
    std::size_t context{};        //!< Of PyThreadState::context.
    std::size_t contextVersion{}; //!< Of PyThreadState::context_ver.

    //! Needs the GIL. Throws Error if this Python keeps its state in a way that we do not know.
    [[nodiscard]] static StateLayout const& get();

    //! A thread's running generators and coroutines form a chain, each link of which is a member of one of them.
    [[nodiscard]] void const* getInnermostLink(PyThreadState const* state) const noexcept
    {
        return readPointer(state, innermostLink);
    }

    //! Null after the last link, which is the thread's own.
    [[nodiscard]] void const* getOuterLink(void const* link) const noexcept
    {
        return readPointer(link, outerLink);
    }

    //! The thread's context of `contextvars`. Null until its first use.
    [[nodiscard]] void const* getContext(PyThreadState const* state) const noexcept
    {
        return readPointer(state, context);
    }

    //! Rises whenever the thread enters or leaves a context. Any thread may ask.
    [[nodiscard]] std::uint64_t countContextSwitches(PyThreadState* state) const noexcept;

    [[nodiscard]] static void const* readPointer(void const* object, std::size_t offset) noexcept
    {
        void const* pointer{};
        std::memcpy(&pointer, static_cast<std::byte const*>(object) + offset, sizeof(pointer));
        return pointer;
    }
};

//! Where an object lies in memory. The address is only compared, never followed.
struct Footprint
{
    std::uintptr_t address{};
    std::size_t bytes{};

    [[nodiscard]] static Footprint of(nanobind::handle object);

    [[nodiscard]] bool has(void const* member) const noexcept
    {
        return reinterpret_cast<std::uintptr_t>(member) - address < bytes;
    }
};

} // namespace tensorhold::python
