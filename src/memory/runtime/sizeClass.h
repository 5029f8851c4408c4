#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The sizes of the blocks that a DevicePool hands out.

namespace tensorhold::detail::pool
{

inline constexpr std::size_t kBlockAlignment = 256;

//! Blocks up to this size have addresses of their own, so that one of them cannot keep a large block's page in use.
inline constexpr std::size_t kLargestSmallBlock = std::size_t{1} << 20;

inline constexpr std::size_t kLargestBlock = std::size_t{1} << 40;

enum SizeClass : std::uint8_t
{
    kSMALL,
    kLARGE
};

inline constexpr std::array kSizeClasses{kSMALL, kLARGE};

[[nodiscard]] constexpr SizeClass classOf(std::size_t bytes) noexcept
{
    return bytes <= kLargestSmallBlock ? kSMALL : kLARGE;
}

} // namespace tensorhold::detail::pool
