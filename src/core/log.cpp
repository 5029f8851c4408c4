#include "tensorhold/core/log.h"

#include "core/environment.h"
#include "core/forkWatch.h"

#include <atomic>
#include <cstdio>
#include <mutex>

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

struct LogSink
{
    std::mutex mutex;
    LogHandler handler;
};

//! Never destroyed, since static destructors may log.
LogSink& logSink()
{
    static auto& sink = *new LogSink;
    return sink;
}

// A fork cannot wait for this mutex, since threads log while they hold others that it takes.
ForkHook const gUnlockLogInChild{[] { new (&logSink().mutex) std::mutex; }};

} // namespace

LogLevel getLogLevel() noexcept
{
    return currentLevel().load(std::memory_order_relaxed);
}

void setLogLevel(LogLevel level) noexcept
{
    currentLevel().store(level, std::memory_order_relaxed);
}

void setLogHandler(LogHandler handler)
{
    std::scoped_lock const guard{logSink().mutex};
    logSink().handler.swap(handler);
}

void logMessage(LogLevel level, std::string_view message) noexcept
{
    if (level < getLogLevel() || level < LogLevel::kTRACE || level >= LogLevel::kOFF)
    {
        return;
    }
    std::scoped_lock const guard{logSink().mutex};
    if (!logSink().handler)
    {
        std::fprintf(stderr, "[tensorhold %s] %.*s\n", environment::kLogLevelNames[static_cast<std::size_t>(level)],
            static_cast<int>(message.size()), message.data());
        return;
    }
    try
    {
        logSink().handler(level, message);
    }
    catch (...)
    {
        // There is nowhere left to report it.
    }
}

} // namespace tensorhold
