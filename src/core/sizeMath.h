#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorhold
{

//! `unit` is a power of two, and the result must fit.
[[nodiscard]] constexpr std::size_t roundUp(std::size_t value, std::size_t unit) noexcept
{
    return (value + unit - 1) & ~(unit - 1);
}

[[nodiscard]] constexpr std::size_t subtractOrZero(std::size_t from, std::size_t amount) noexcept
{
    return from > amount ? from - amount : 0;
}

//! Spreads `value` over the numbers of `bits` bits.
[[nodiscard]] constexpr std::size_t hashToBits(std::uint64_t value, int bits) noexcept
{
    constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    return (value * kGoldenRatio) >> (64 - bits);
}

} // namespace tensorhold
