#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/detail/core/export.h"

#include <cstdint>
#include <exception>
#include <string_view>

namespace tensorhold
{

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
TENSORHOLD_API void setLogLevel(LogLevel level) noexcept;

//! Writes one line to standard error.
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
