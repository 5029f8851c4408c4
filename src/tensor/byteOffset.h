#pragma once

#include "tensorhold/core/dataType.h"

#include <cstddef>

namespace tensorhold
{

//! The byte at which element `index` starts. Throws Error, naming `operation`, if it starts inside one.
std::size_t toByteOffset(char const* operation, std::size_t index, DataType type);

} // namespace tensorhold
