#include "replaceFile.h"

#include "tensorhold/core/error.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>

namespace tensorhold::cli
{

void replaceFile(std::string const& path, std::string_view content)
{
    struct stat earlier = {};
    bool const exists = stat(path.c_str(), &earlier) == 0;
    if (path.empty() || (exists && !S_ISREG(earlier.st_mode)))
    {
        throw Error{fmt::format("{:?}: the output must be a regular file", path)};
    }
    auto const target = exists ? std::filesystem::canonical(path) : std::filesystem::path{path};
    auto const hidden = target.parent_path() / fmt::format(".tensorhold-{:08x}.tmp", std::random_device{}());

    // At the limit of a file's size, the signal would leave the hidden file behind.
    std::signal(SIGXFSZ, SIG_IGN);
    auto const close = [](std::FILE* opened) { std::fclose(opened); };
    std::unique_ptr<std::FILE, decltype(close)> const file{std::fopen(hidden.c_str(), "wxe")};
    if (file && exists)
    {
        fchmod(fileno(file.get()), earlier.st_mode & 0777);
    }
    if (!file || std::fwrite(content.data(), 1, content.size(), file.get()) != content.size()
        || std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0
        || std::rename(hidden.c_str(), target.c_str()) != 0)
    {
        auto const cause = std::generic_category().message(errno);
        unlink(hidden.c_str());
        throw Error{fmt::format("{:?}: cannot write it: {}", path, cause)};
    }
}

} // namespace tensorhold::cli
