#pragma once

#include "core/fail.h"
#include "tensorhold/io/checkpoint.h"

namespace tensorhold::io
{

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
