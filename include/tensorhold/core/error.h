#pragma once

#include "tensorhold/detail/core/export.h"

#include <cstddef>
#include <stdexcept>
#include <string>

namespace tensorhold
{

//! A failed precondition or CUDA call. The text names the operation, the values and the limit.
class TENSORHOLD_API Error : public std::runtime_error
{
public:
    explicit Error(std::string const& message);
    //! The text is `message (file:line)`.
    Error(char const* file, std::size_t line, std::string const& message);
};

//! Memory ran out, or a limit was met. The next request that fits succeeds.
class TENSORHOLD_API OutOfMemory : public Error
{
public:
    using Error::Error;
};

namespace detail
{

//! The driver has shut down under a thread that runs on while the process exits. It is not worth a log line.
class TENSORHOLD_API DriverGone : public Error
{
public:
    using Error::Error;
};

} // namespace detail

} // namespace tensorhold
