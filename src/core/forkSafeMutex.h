#pragma once

#include "core/forkWatch.h"

#include <mutex>

namespace tensorhold
{

template <typename Owner>
[[gnu::visibility("hidden")]] inline std::mutex gForkSafeMutex;

template <typename Owner>
[[gnu::visibility("hidden")]] inline ForkHook const gForkSafeHook{gForkSafeMutex<Owner>};

//! One mutex for each `Owner`, which a forked child never finds locked. No other such mutex may be taken under it.
template <typename Owner>
[[nodiscard]] std::mutex& forkSafeMutex() noexcept
{
    static_cast<void>(gForkSafeHook<Owner>);
    return gForkSafeMutex<Owner>;
}

} // namespace tensorhold
