#pragma once

#include "tensorhold/core/error.h"

#include <fmt/core.h>

#include <string>

namespace tensorhold
{

//! The one place where fmt's machinery is compiled.
[[nodiscard]] std::string formatErased(fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[nodiscard]] std::string formatText(fmt::format_string<Args const&...> format, Args const&... args)
{
    return formatErased(format, fmt::make_format_args(args...));
}

//! Throws `Exception`, with the formatting kept off the caller's path.
template <typename Exception = Error, typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<Args const&...> format, Args const&... args)
{
    throw Exception(formatErased(format, fmt::make_format_args(args...)));
}

} // namespace tensorhold
