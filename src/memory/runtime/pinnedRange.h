#pragma once

#include "core/range.h"

#include <cstddef>

namespace tensorhold
{

//! Tells whether the `bytes` at a pinned `address` lie within one allocation or registration. The driver needs that to
//! move them in one transfer.
[[nodiscard]] bool isPinnedAsOne(void const* address, std::size_t bytes);

//! Tells whether any part of some whole host pages is pinned. It finds every PinGuard, and any other registration that
//! includes the start of a system page. Does not start the driver.
[[nodiscard]] bool hasPinnedPart(Range pages);

} // namespace tensorhold
