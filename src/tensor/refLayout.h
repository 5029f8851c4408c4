#pragma once

#include "tensorhold/tensor/tensorRef.h"

#include <cstdint>

namespace tensorhold
{

//! Throws Error, naming `operation`, unless the rank is 0 to 8.
void checkRank(char const* operation, Shape const& shape);

//! TensorRef::validate, with `operation` named in its errors. Returns the number of elements.
std::int64_t checkRef(char const* operation, TensorRef const& ref);

//! From the lowest byte of a valid tensor to its highest.
[[nodiscard]] std::span<std::byte const> getByteSpan(TensorRef const& ref);

//! Sets row-major strides. One that would overflow is 0, which a valid tensor has only if it is empty.
void setRowMajor(TensorRef& ref) noexcept;

} // namespace tensorhold
