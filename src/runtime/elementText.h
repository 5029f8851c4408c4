#pragma once

#include "tensorhold/core/dataType.h"

#include <cstddef>
#include <iosfwd>

namespace tensorhold
{

//! Writes element `index` of the host array `elements`, which need not be aligned. Narrow integers and bool are
//! written as numbers, and narrow floats as `float`. Types below a byte are packed from the lowest bit up.
void writeElement(std::ostream& stream, DataType type, std::byte const* elements, std::size_t index);

} // namespace tensorhold
