#include "torchPeer.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <stdexcept>
#include <system_error>

namespace tensorhold::bench
{
namespace
{

constexpr int kImportSeconds = 90;
constexpr int kSampleSeconds = 25;

std::string readLine(int socket, int timeoutSeconds)
{
    std::string line;
    for (char next = 0; next != '\n'; line += next)
    {
        pollfd wanted{socket, POLLIN, 0};
        if (poll(&wanted, 1, timeoutSeconds * 1000) != 1 || read(socket, &next, 1) != 1)
        {
            // Later requests then fail at once.
            shutdown(socket, SHUT_RDWR);
            throw std::runtime_error{"torch_peer.py gave no answer"};
        }
    }
    line.pop_back();
    return line;
}

} // namespace

TorchPeer::TorchPeer()
{
    std::string python = "python3";
    std::string script = std::filesystem::read_symlink("/proc/self/exe").replace_filename("torch_peer.py");
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    {
        throw std::system_error{errno, std::generic_category(), "socketpair"};
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    std::array<char*, 3> const arguments{python.data(), script.data(), nullptr};
    if (posix_spawnp(&mChild, python.c_str(), &actions, nullptr, arguments.data(), environ) != 0)
    {
        mChild = 0;
    }
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    mSocket = ends[0];
}

TorchPeer::~TorchPeer()
{
    close(mSocket);
    if (mChild != 0)
    {
        kill(mChild, SIGKILL);
        waitpid(mChild, nullptr, 0);
    }
}

std::string TorchPeer::waitForVersion() const
{
    try
    {
        return ask("version", kImportSeconds);
    }
    catch (std::runtime_error const&)
    {
        return {};
    }
}

Sampler TorchPeer::sampler(std::string const& request) const
{
    if (waitForVersion().empty())
    {
        return {};
    }
    return [this, request] { return std::stod(ask(request, kSampleSeconds)); };
}

std::string TorchPeer::ask(std::string const& request, int timeoutSeconds) const
{
    auto const line = request + '\n';
    if (send(mSocket, line.data(), line.size(), MSG_NOSIGNAL) < 0)
    {
        throw std::runtime_error{"torch_peer.py has ended"};
    }
    // Other lines are a library's chatter, or answers to a child that has died.
    auto const prefix = request + ": ";
    std::string answer;
    while (!answer.starts_with(prefix))
    {
        answer = readLine(mSocket, timeoutSeconds);
    }
    answer.erase(0, prefix.size());
    if (answer.starts_with("error"))
    {
        throw std::runtime_error{answer};
    }
    return answer;
}

} // namespace tensorhold::bench
