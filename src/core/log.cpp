#include "tensorhold/core/log.h"

#include "core/environment.h"

#include <atomic>
#include <cstdio>

namespace tensorhold
{
namespace
{

LogLevel levelFromEnvironment() noexcept
{
    try
    {
        return environment::kLogLevel.read().value_or(LogLevel::kWARNING);
    }
    catch (std::exception const& error)
    {
        std::fprintf(stderr, "[tensorhold warning] %s; using warning\n", error.what());
        return LogLevel::kWARNING;
    }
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
        std::fprintf(stderr, "[tensorhold %s] %.*s\n", environment::kLogLevelNames[static_cast<std::size_t>(level)],
            static_cast<int>(message.size()), message.data());
    }
}

} // namespace tensorhold
