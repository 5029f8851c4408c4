#pragma once

#include "group/sharedRange.h"

namespace tensorhold::detail::sharing
{

//! One allocation of a ShareableAllocator.
struct ShareableMemory
{
    std::shared_ptr<SharedRange const> pages; //!< A copy keeps the pages even after the allocation is freed.
    bool hasNeighbours{};                     //!< Its owner places several tensors in it.
};

//! The live allocation that contains `address`. The result has no pages if there is none.
[[nodiscard]] ShareableMemory findShareable(void const* address);

} // namespace tensorhold::detail::sharing
