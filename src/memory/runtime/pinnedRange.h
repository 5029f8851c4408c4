#pragma once

#include <cstddef>

namespace tensorhold
{

//! For an `address` in pinned memory: whether its allocation or registration holds all of `bytes`, as one transfer
//! needs.
[[nodiscard]] bool isPinnedAsOne(void const* address, std::size_t bytes);

} // namespace tensorhold
