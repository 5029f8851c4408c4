#pragma once

#include "tensorhold/detail/core/export.h"

#include <cstddef>
#include <string>
#include <string_view>

namespace tensorhold
{

//! The bytes in a kibibyte.
inline constexpr std::size_t kKiB = std::size_t{1} << 10;
//! The bytes in a mebibyte.
inline constexpr std::size_t kMiB = std::size_t{1} << 20;
//! The bytes in a gibibyte.
inline constexpr std::size_t kGiB = std::size_t{1} << 30;

//! Reads "4096", "512MiB", "1.5 GiB" or "12GB", in any case. KiB to TiB and the bare K to T are powers of 1024; KB to
//! TB are powers of 1000. Throws Error for anything else.
[[nodiscard]] TENSORHOLD_API std::size_t parseByteSize(std::string_view text);

//! "17 B", "1.50 KiB", "19.30 GiB".
[[nodiscard]] TENSORHOLD_API std::string formatByteSize(std::size_t bytes);

} // namespace tensorhold
