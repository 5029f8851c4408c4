#include "terminal.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace tensorhold::cli
{

std::string printable(std::string_view text)
{
    auto const quoted = fmt::format("{:?}", text);
    return quoted.substr(1, quoted.size() - 2);
}

void printLine(std::string_view line)
{
    fmt::print("{}\n", line);
    if (std::fflush(stdout) != 0)
    {
        throw std::system_error{errno, std::generic_category(), "cannot write to standard output"};
    }
}

void printNotice(std::string_view message)
{
    std::fputs(fmt::format("tensorhold: {}\n", message).c_str(), stderr);
}

void printItem(std::string_view name, std::string_view value, std::string_view advice)
{
    printLine(fmt::format("{:<18}{}", name, value));
    if (!advice.empty())
    {
        printLine(fmt::format("{:<18}-> {}", "", advice));
    }
}

} // namespace tensorhold::cli
