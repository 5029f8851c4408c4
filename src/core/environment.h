#pragma once

#include "tensorhold/core/log.h"

#include <array>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

// Every environment variable that the library reads. docs/reference/safety.md says what each one does.

namespace tensorhold::environment
{

[[noreturn]] void refuse(char const* name, char const* expected, std::string_view text);
[[nodiscard]] std::optional<std::size_t> parseSize(std::string_view text);
[[nodiscard]] std::optional<std::size_t> parseThreads(std::string_view text);
[[nodiscard]] std::optional<LogLevel> parseLogLevel(std::string_view text);
[[nodiscard]] std::optional<bool> parseSwitch(std::string_view text);
[[nodiscard]] std::optional<std::string> parseText(std::string_view text);

template <typename T>
struct Variable
{
    char const* name;
    std::optional<T> (*parse)(std::string_view text); //!< Returns nothing for a bad value.
    char const* expected = "";                        //!< Completes the sentence "The variable is ...".

    //! Reads it afresh. Returns nothing if it is unset or empty, and throws Error with its name for a bad value.
    [[nodiscard]] std::optional<T> read() const
    {
        char const* const text = std::getenv(name);
        if (text == nullptr || *text == '\0')
        {
            return std::nullopt;
        }
        auto value = parse(text);
        if (!value)
        {
            refuse(name, expected, text);
        }
        return value;
    }
};

inline constexpr std::size_t kMostThreads = 256;
//! In the order of LogLevel.
inline constexpr std::array kLogLevelNames{"trace", "debug", "info", "warning", "error", "off"};
inline constexpr char const* kASize = "a size in whole bytes, or with a unit such as 512MiB or 1.5GiB";

inline constexpr Variable<std::size_t> kLimit{"TENSORHOLD_LIMIT", parseSize, kASize};
inline constexpr Variable<std::size_t> kPinnedLimit{"TENSORHOLD_PINNED_LIMIT", parseSize, kASize};
inline constexpr Variable<std::size_t> kThreads{"TENSORHOLD_THREADS", parseThreads, "a whole number from 1 to 256"};
inline constexpr Variable<LogLevel> kLogLevel{
    "TENSORHOLD_LOG_LEVEL", parseLogLevel, "trace, debug, info, warning, error or off"};
inline constexpr Variable<std::string> kTrace{"TENSORHOLD_TRACE", parseText};
inline constexpr Variable<bool> kDebug{"TENSORHOLD_DEBUG", parseSwitch, "1, 0 or empty"};
inline constexpr Variable<std::string> kHostId{"TENSORHOLD_HOST_ID", parseText};
inline constexpr Variable<std::string> kSocketDir{"TENSORHOLD_SOCKET_DIR", parseText};

inline constexpr std::array kNames{kLimit.name, kPinnedLimit.name, kThreads.name, kLogLevel.name, kTrace.name,
    kDebug.name, kHostId.name, kSocketDir.name};

} // namespace tensorhold::environment
