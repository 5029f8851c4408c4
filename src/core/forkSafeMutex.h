#pragma once

#include <pthread.h>

#include <mutex>

namespace tensorhold
{

template <typename Owner>
[[gnu::visibility("hidden")]] inline std::mutex gForkSafeMutex;

//! At load time, since a registration blocks during another thread's fork, and the child would inherit its guard.
template <typename Owner>
[[gnu::visibility("hidden")]] inline int const gForkSafeHandlers = pthread_atfork([] { gForkSafeMutex<Owner>.lock(); },
    [] { gForkSafeMutex<Owner>.unlock(); }, [] { gForkSafeMutex<Owner>.unlock(); });

//! One mutex for each `Owner`, which a forked child never finds locked. No other such mutex may be taken under it.
template <typename Owner>
[[nodiscard]] std::mutex& forkSafeMutex() noexcept
{
    static_cast<void>(gForkSafeHandlers<Owner>);
    return gForkSafeMutex<Owner>;
}

} // namespace tensorhold
