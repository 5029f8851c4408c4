#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace tensorhold::bench
{

//! Writes random floats, all normal and finite. Their values depend only on their place.
void writeRandom(void* data, std::size_t bytes);

//! Writes bytes that no float of `writeRandom` has.
void writePoison(void* data, std::size_t bytes);

inline constexpr int kPoison = 0xff;

//! The bits of an element of at most 8 bytes.
[[nodiscard]] std::uint64_t elementAt(void const* data, std::size_t index, std::size_t width);

//! The bits of the nearest bf16 to a finite float, with ties to even.
[[nodiscard]] std::uint64_t roundToBf16(std::uint64_t floatBits);

using Expected = std::function<std::uint64_t(std::size_t index)>;

//! Throws for a wrong element among the first, the last and `samples` random ones. `data` is in host memory.
void checkElements(
    void const* data, std::size_t count, std::size_t width, Expected const& expected, std::size_t samples = 32768);

} // namespace tensorhold::bench
