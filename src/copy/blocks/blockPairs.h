#pragma once

#include "copy/kernels/arguments.h"
#include "tensorhold/copy/blocks.h"

#include <span>
#include <vector>

namespace tensorhold
{

//! The blocks to copy, after all the checks that copyBlocks promises. Those that go onto themselves are left out.
template <typename Id>
[[nodiscard]] std::vector<kernels::BlockPair> pairBlocks(BlockCache const& source, std::span<Id const> sourceIds,
    BlockCache const& destination, std::span<Id const> destinationIds, Conversion conversion);

} // namespace tensorhold
