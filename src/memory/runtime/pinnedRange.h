#pragma once

#include <cstddef>

namespace tensorhold
{

//! Tells whether the `bytes` at a pinned `address` lie within one allocation or registration. The driver needs that to
//! move them in one transfer.
[[nodiscard]] bool isPinnedAsOne(void const* address, std::size_t bytes);

} // namespace tensorhold
