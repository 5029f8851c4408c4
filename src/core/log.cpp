#include "tensorhold/core/log.h"

#include <strings.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace tensorhold
{
namespace
{

constexpr std::array kLevelNames{"trace", "debug", "info", "warning", "error", "off"};

LogLevel levelFromEnvironment() noexcept
{
    char const* const name = std::getenv("TENSORHOLD_LOG_LEVEL");
    if (name == nullptr || *name == '\0')
    {
        return LogLevel::kWARNING;
    }
    for (std::size_t level = 0; level < kLevelNames.size(); ++level)
    {
        if (strcasecmp(name, kLevelNames[level]) == 0)
        {
            return static_cast<LogLevel>(level);
        }
    }
    std::fputs("[tensorhold warning] TENSORHOLD_LOG_LEVEL is none of trace, debug, info, warning, error and off; "
               "using warning\n",
        stderr);
    return LogLevel::kWARNING;
}

std::atomic<LogLevel>& currentLevel() noexcept
{
    static std::atomic<LogLevel> level{levelFromEnvironment()};
    return level;
}

} // namespace

LogLevel getLogLevel() noexcept
{
    return currentLevel().load(std::memory_order_relaxed);
}

void setLogLevel(LogLevel level) noexcept
{
    currentLevel().store(level, std::memory_order_relaxed);
}

void logMessage(LogLevel level, std::string_view message) noexcept
{
    if (level >= getLogLevel() && level >= LogLevel::kTRACE && level < LogLevel::kOFF)
    {
        std::fprintf(stderr, "[tensorhold %s] %.*s\n", kLevelNames[static_cast<std::size_t>(level)],
            static_cast<int>(message.size()), message.data());
    }
}

} // namespace tensorhold
