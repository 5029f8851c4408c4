#include "childProcess.h"

#include "tensorhold/core/error.h"
#include "tensorhold/device/device.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <tuple>

namespace tensorhold::bench
{
namespace
{

//! The child dies with its parent.
pid_t forkChild()
{
    std::fflush(nullptr);
    auto const child = fork();
    if (child < 0)
    {
        throw std::system_error{errno, std::generic_category(), "fork"};
    }
    if (child == 0)
    {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    return child;
}

//! Sends the child's result and ends the child. A pipe takes up to PIPE_BUF bytes at once, so this does not wait for
//! the parent to read.
[[noreturn]] void finish(int pipe, std::string const& text, int status)
{
    auto const written = write(pipe, text.data(), std::min<std::size_t>(text.size(), PIPE_BUF));
    _exit(written < 0 ? EXIT_FAILURE : status);
}

} // namespace

std::string runInChild(std::function<std::string()> const& work, unsigned timeoutSeconds)
{
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0)
    {
        throw std::system_error{errno, std::generic_category(), "pipe"};
    }
    auto const child = forkChild();
    if (child == 0)
    {
        alarm(timeoutSeconds);
        try
        {
            finish(ends[1], work(), EXIT_SUCCESS);
        }
        catch (std::exception const& error)
        {
            finish(ends[1], error.what(), EXIT_FAILURE);
        }
    }
    close(ends[1]);
    int status = 0;
    waitpid(child, &status, 0);
    std::string text(PIPE_BUF, '\0');
    text.resize(std::max<ssize_t>(read(ends[0], text.data(), text.size()), 0));
    close(ends[0]);

    if (WIFSIGNALED(status))
    {
        throw Error{WTERMSIG(status) == SIGALRM ? "it took more than " + std::to_string(timeoutSeconds) + " s"
                                                : std::string{"it crashed: "} + strsignal(WTERMSIG(status))};
    }
    if (WEXITSTATUS(status) != EXIT_SUCCESS || text.empty())
    {
        throw Error{text.empty() ? "it exited without a result" : text};
    }
    return text;
}

DriverKeeper::DriverKeeper()
    : mChild{forkChild()}
{
    if (mChild == 0)
    {
        std::ignore = common::getDeviceCount();
        pause();
        _exit(EXIT_SUCCESS);
    }
}

DriverKeeper::~DriverKeeper()
{
    kill(mChild, SIGKILL);
    waitpid(mChild, nullptr, 0);
}

} // namespace tensorhold::bench
