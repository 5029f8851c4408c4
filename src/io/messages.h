#pragma once

#include "core/fail.h"

#include <cerrno>
#include <system_error>
#include <typeinfo>

// The parts of an error about a file.

namespace tensorhold::io
{

//! Quoted, escaped, and cut after `longest` bytes.
[[nodiscard]] inline std::string quote(std::string_view text, std::size_t longest = 200)
{
    return formatText("{:?}{}", text.substr(0, longest), text.size() > longest ? "..." : "");
}

//! Throws Error with `what` and the text of `errno`.
[[noreturn]] inline void failWithErrno(std::string_view what)
{
    auto const code = errno;
    fail("{}: {}", what, std::generic_category().message(code));
}

//! Runs `action`, and puts the path before the text of a plain Error.
template <typename Action>
decltype(auto) namingFile(std::string const& path, Action const& action)
{
    try
    {
        return action();
    }
    catch (Error const& error)
    {
        if (typeid(error) != typeid(Error))
        {
            throw;
        }
        fail("{:?}: {}", path, error.what());
    }
}

} // namespace tensorhold::io
