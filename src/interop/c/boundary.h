#pragma once

// Turns exceptions into the statuses and messages of the C interface.

#include "interop/c/dlpackAbi.h"

// After DLPack's types, which it then uses.
#include "tensorhold/c.h"

#include "core/fail.h"

namespace tensorhold::c
{

class InvalidArgument : public Error
{
public:
    using Error::Error;
};

//! Keeps the message of the exception that is being handled, and returns its status.
tensorhold_status reportException(char const* function) noexcept;

template <typename Action>
tensorhold_status guard(Action const& action, char const* function = __builtin_FUNCTION()) noexcept
{
    try
    {
        action();
        return TENSORHOLD_OK;
    }
    catch (...)
    {
        return reportException(function);
    }
}

template <typename T>
T* required(T* pointer, char const* name)
{
    if (pointer == nullptr)
    {
        fail<InvalidArgument>("`{}` is null", name);
    }
    return pointer;
}

} // namespace tensorhold::c
