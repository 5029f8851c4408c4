#pragma once

#include <cstdint>

namespace tensorhold::detail::pool
{

//! What a framework's allocator keeps in a block's own record, so that it needs no table beside the pool's. It is one
//! word, since a CPU stalls when it loads at once what it has just stored in parts.
struct FrameworkNote
{
    static constexpr int kStreamBits = 16;

    [[nodiscard]] static FrameworkNote of(std::uint16_t stream, std::uint16_t padding) noexcept
    {
        return {(std::uint32_t{padding} << kStreamBits) | stream};
    }

    //! The allocator's number for the allocating stream. 0 in a block that has no note.
    [[nodiscard]] std::uint16_t getStream() const noexcept
    {
        return static_cast<std::uint16_t>(bits);
    }

    //! The block's bytes less those that the framework asked for.
    [[nodiscard]] std::uint32_t getPadding() const noexcept
    {
        return bits >> kStreamBits;
    }

    std::uint32_t bits{};
};

} // namespace tensorhold::detail::pool
