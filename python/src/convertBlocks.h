#pragma once

#include "tensor.h"
#include "tensorhold/copy/blocks.h"

#include <span>

namespace tensorhold::python
{

//! As copyBlocks, between caches of two types that do not overlap. The blocks pass in batches through GPU memory of the
//! queue's device. Needs no GIL.
void convertBlocks(BlockCache const& source, std::span<std::int64_t const> sourceIds, BlockCache const& destination,
    std::span<std::int64_t const> destinationIds, Queue const& queue);

} // namespace tensorhold::python
