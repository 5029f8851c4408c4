#pragma once

#include <pthread.h>

#include <mutex>

namespace tensorhold
{

//! One mutex for each `Owner`, which a forked child never finds locked. No other such mutex may be taken under it.
template <typename Owner>
[[nodiscard]] std::mutex& forkSafeMutex()
{
    static std::mutex mutex;
    [[maybe_unused]] static int const registered
        = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
    return mutex;
}

} // namespace tensorhold
