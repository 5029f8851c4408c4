#pragma once

#include "tensorhold/core/shape.h"

#include <string>

namespace tensorhold
{

//! The text that `operator<<` writes.
[[nodiscard]] std::string formatShape(Shape const& shape);

} // namespace tensorhold
