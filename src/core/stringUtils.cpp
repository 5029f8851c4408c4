#include "tensorhold/core/stringUtils.h"

#include "core/fail.h"

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>

namespace tensorhold::common
{

std::string fmtstr(char const* format, ...) // NOLINT(cert-dcl50-cpp)
{
    if (format == nullptr)
    {
        fail("fmtstr: the format is null");
    }
    char* text = nullptr;
    std::va_list arguments;
    va_start(arguments, format);
    int const length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
    {
        fail("fmtstr: cannot format the arguments: {}", std::generic_category().message(errno));
    }
    std::unique_ptr<char, decltype(&std::free)> const owner{text, &std::free};
    return {text, static_cast<std::size_t>(length)};
}

} // namespace tensorhold::common
