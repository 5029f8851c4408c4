#include "core/environment.h"

#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"

#include <fmt/format.h>
#include <strings.h>

#include <charconv>

namespace tensorhold::environment
{

void refuse(char const* name, char const* expected, std::string_view text)
{
    // The command compiles this file too, so it uses nothing that the library hides.
    throw Error{fmt::format("{} is {}, not {:?}", name, expected, text)};
}

std::optional<std::size_t> parseSize(std::string_view text)
{
    try
    {
        return parseByteSize(text);
    }
    catch (Error const&)
    {
        return std::nullopt;
    }
}

std::optional<std::size_t> parseThreads(std::string_view text)
{
    std::size_t threads = 0;
    bool const isNumber = std::from_chars(text.begin(), text.end(), threads).ptr == text.end();
    return isNumber && threads >= 1 && threads <= kMostThreads ? std::optional{threads} : std::nullopt;
}

std::optional<LogLevel> parseLogLevel(std::string_view text)
{
    for (std::size_t level = 0; level < kLogLevelNames.size(); ++level)
    {
        if (strcasecmp(std::string{text}.c_str(), kLogLevelNames[level]) == 0)
        {
            return static_cast<LogLevel>(level);
        }
    }
    return std::nullopt;
}

std::optional<bool> parseSwitch(std::string_view text)
{
    return text == "1" || text == "0" ? std::optional{text == "1"} : std::nullopt;
}

std::optional<std::string> parseText(std::string_view text)
{
    return std::string{text};
}

} // namespace tensorhold::environment
