#pragma once

// What cuda.h declares is what this library exports.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "standin/control.h"

#include <condition_variable>
#include <memory>
#include <type_traits>
#include <unordered_map>

// One lock guards all of the stand-in's state, and every function declared in this folder needs it held.

namespace tensorhold::standin
{

//! Holds the lock. ThreadSanitizer sees neither the lock nor what is done under it, since it would order every pair
//! of threads that call the driver and so hide their races. It is told of the order that CUDA promises instead.
class Lock
{
public:
    Lock();
    Lock(Lock const&) = delete;
    Lock& operator=(Lock const&) = delete;
    ~Lock();
};

//! For a scope, shows ThreadSanitizer this thread's memory accesses again.
class Observed
{
public:
    Observed();
    Observed(Observed const&) = delete;
    Observed& operator=(Observed const&) = delete;
    ~Observed();
};

//! What a thread did before `publish` happens before what another does after a later `observe` of the same token.
void publish(void* token);
void observe(void* token);

//! These give up the lock meanwhile. The timed wait returns false once the time is up.
void wait(std::condition_variable& condition);
bool waitFor(std::condition_variable& condition, std::chrono::microseconds time);
void runCallback(CUhostFn function, void* argument);

//! Fails the current driver call with `result`. The comments in this folder call that refusing.
[[noreturn]] void refuse(CUresult result);
//! Refuses, and records a violation: a mistake that no correct program makes, and that fails the test.
[[noreturn]] void violate(CUresult result, std::string const& rule);
void recordViolation(std::string const& text);

//! Makes all later calls fail, as a fault in a kernel does.
void ruinContexts(CUresult result);
[[nodiscard]] std::string describeRange(std::uint64_t address, std::size_t bytes);

inline void need(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE)
{
    if (!condition)
    {
        refuse(otherwise);
    }
}

//! An output parameter, which must not be null.
template <typename T>
T& out(T* pointer)
{
    need(pointer != nullptr);
    return *pointer;
}

//! Runs `action`, and returns the error that it refused with, or success. A violation is recorded under the name
//! `function`.
CUresult attempt(char const* function, void (*action)(void const*), void const* argument);
CUresult enter(char const* function, void (*body)(void const*), void const* argument);

//! Runs the body of a driver function: counts the call, injects the thread's fault, and holds the lock.
template <typename Body>
CUresult call(Body const& body, char const* function = __builtin_FUNCTION())
{
    return enter(
        function, [](void const* erased) { (*static_cast<Body const*>(erased))(); }, &body);
}

//! The driver function being run.
[[nodiscard]] char const* currentFunction() noexcept;

//! Lets the other functions be called, until the process exits.
void start();
[[nodiscard]] bool isShutDown() noexcept;

//! Gives rising numbers, which serve as handles, as ids and as a clock.
[[nodiscard]] std::uint64_t nextSerial() noexcept;
//! Never reused, unlike std::thread::id.
[[nodiscard]] std::uint64_t threadSerial() noexcept;

[[nodiscard]] LiveObjects& live() noexcept;

//! A `T` that is never destroyed, since streams may run until the process is gone.
template <typename T>
T& immortal()
{
    static auto* const instance = new T;
    return *instance;
}

//! The objects behind one type of handle.
template <typename Handle, typename Object>
class Handles
{
public:
    Handle add(std::shared_ptr<Object> object, std::uint64_t value = nextSerial())
    {
        Handle handle{};
        if constexpr (std::is_pointer_v<Handle>)
        {
            handle = reinterpret_cast<Handle>(value);
        }
        else
        {
            handle = value;
        }
        mObjects.emplace(handle, std::move(object));
        return handle;
    }

    [[nodiscard]] std::shared_ptr<Object> const& find(Handle handle) const
    {
        auto const found = mObjects.find(handle);
        if (found == mObjects.end())
        {
            violate(CUDA_ERROR_INVALID_HANDLE, "a handle is null, destroyed or was never made");
        }
        return found->second;
    }

    std::shared_ptr<Object> take(Handle handle)
    {
        auto object = find(handle);
        mObjects.erase(handle);
        return object;
    }

private:
    std::unordered_map<Handle, std::shared_ptr<Object>> mObjects;
};

[[nodiscard]] constexpr std::size_t roundUp(std::size_t bytes, std::size_t unit) noexcept
{
    return (bytes + unit - 1) / unit * unit;
}

} // namespace tensorhold::standin
