#pragma once

#include "tensorhold/core/log.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

namespace tensorhold::test
{

//! Whether `action` returns true in a forked child. An exception there is logged.
template <typename Action>
bool succeedsInAChild(Action const& action)
{
    auto const child = fork();
    if (child == 0)
    {
        bool succeeded = false;
        detail::logFailure([&] { succeeded = action(); });
        _exit(succeeded ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
}

} // namespace tensorhold::test
