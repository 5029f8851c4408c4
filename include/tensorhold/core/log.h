#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/detail/core/export.h"

#include <cstdint>
#include <exception>
#include <functional>
#include <string_view>

namespace tensorhold
{

//! How serious a message is, from least to most. The level kOFF silences the log.
enum class LogLevel : std::int32_t
{
    kTRACE,
    kDEBUG,
    kINFO,
    kWARNING,
    kERROR,
    kOFF
};

//! The least level that is written. Starts as `TENSORHOLD_LOG_LEVEL` (trace, debug, info, warning, error, off) says,
//! or at kWARNING.
[[nodiscard]] TENSORHOLD_API LogLevel getLogLevel() noexcept;
//! Drops the messages below `level`, in the whole process.
TENSORHOLD_API void setLogLevel(LogLevel level) noexcept;

//! Gets each message of at least that level, from one thread at a time. It may be called with the library's locks held,
//! so it must not call Tensorhold. What it throws is dropped.
using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

//! An empty one restores standard error. Once this returns, the former handler is not running and is never called
//! again.
TENSORHOLD_API void setLogHandler(LogHandler handler);

//! Writes one line to standard error, or to the handler.
TENSORHOLD_API void logMessage(LogLevel level, std::string_view message) noexcept;

namespace detail
{

//! Runs `action` where nothing may be thrown, such as in a destructor. A failure is logged.
template <typename Action>
void logFailure(Action&& action) noexcept
{
    try
    {
        action();
    }
    catch (DriverGone const&)
    {
    }
    catch (std::exception const& error)
    {
        logMessage(LogLevel::kERROR, error.what());
    }
}

} // namespace detail

} // namespace tensorhold
