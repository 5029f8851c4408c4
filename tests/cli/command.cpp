#include "cli/command.h"

#include "io/scratchFolder.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace tensorhold::test
{

std::vector<JsonObject> Outcome::objects() const
{
    std::vector<JsonObject> objects;
    std::istringstream lines{out};
    for (std::string line; std::getline(lines, line);)
    {
        auto& object = objects.emplace_back();
        for (auto const& [name, value] : nlohmann::json::parse(line).get<nlohmann::json::object_t>())
        {
            if (value.is_number())
            {
                object.numbers[name] = value.get<double>();
            }
            else
            {
                object.texts[name] = value.get<std::string>();
            }
        }
    }
    return objects;
}

Outcome runCommand(std::vector<std::string> arguments, std::string const& outPath)
{
    std::string program = std::filesystem::read_symlink("/proc/self/exe").replace_filename(TENSORHOLD_COMMAND);
    std::vector<char*> argv{program.data()};
    for (auto& argument : arguments)
    {
        argv.push_back(argument.data());
    }
    argv.push_back(nullptr);

    ScratchFolder const folder;
    auto const out = folder.write("out", "");
    auto const err = folder.write("err", "");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (outPath.empty() ? out : outPath).c_str(), O_WRONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), O_WRONLY, 0);
    pid_t child = 0;
    auto const error = posix_spawn(&child, program.c_str(), &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0)
    {
        throw std::system_error{error, std::generic_category(), program};
    }
    int status = 0;
    waitpid(child, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), readFile(out), readFile(err)};
}

} // namespace tensorhold::test
