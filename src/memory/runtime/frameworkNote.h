#pragma once

#include <cstdint>

namespace tensorhold::detail::pool
{

//! What a framework's allocator keeps in a block's own record, so that it needs no table beside the pool's.
struct FrameworkNote
{
    std::uint16_t stream{};  //!< The allocator's number for the allocating stream. 0 in a block that has no note.
    std::uint16_t padding{}; //!< The block's bytes less those that the framework asked for.
};

} // namespace tensorhold::detail::pool
