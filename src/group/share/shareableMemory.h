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

//! Shares `range`. Its last owner waits for the GPU's work, unmaps it, and then drops `after`.
[[nodiscard]] std::shared_ptr<SharedRange const> keepWhileInUse(
    std::unique_ptr<SharedRange> range, std::shared_ptr<void const> after = nullptr);

} // namespace tensorhold::detail::sharing
