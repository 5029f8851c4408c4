#include "tensorhold/core/error.h"

#include "core/fail.h"

#include <fmt/format.h>

namespace tensorhold
{

Error::Error(std::string const& message)
    : std::runtime_error{message}
{
}

Error::Error(char const* file, std::size_t line, std::string const& message)
    : std::runtime_error{formatText("{} ({}:{})", message, file != nullptr ? file : "unknown file", line)}
{
}

std::string formatErased(fmt::string_view format, fmt::format_args args)
{
    return fmt::vformat(format, args);
}

} // namespace tensorhold
