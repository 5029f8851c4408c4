#pragma once

// Contents for sleeping memory, as models have them.

#include "tags/fixtures.h"

#include <bit>
#include <random>

namespace tensorhold::test
{

using Bytes = std::vector<std::uint8_t>;

struct FloatType
{
    char const* name;
    int exponentBits;
    int mantissaBits;
    double mostPacked; //!< Of Gaussian values' bytes.
};

inline constexpr FloatType kBf16{"bf16", 8, 7, 0.73};
inline constexpr std::array kFloatTypes{kBf16, FloatType{"f32", 8, 23, 0.88}, FloatType{"fp16", 5, 10, 0.92},
    FloatType{"e4m3", 4, 3, 0.94}, FloatType{"e5m2", 5, 2, 0.82}};

//! Values with a standard deviation of 4, cut to the type.
inline Bytes gaussian(std::size_t bytes, FloatType type, std::mt19937& random)
{
    // Drawing each value would take most of these tests' time. The period is no multiple of a tile.
    constexpr std::size_t kPeriod = 100'004;
    std::size_t const width = (1 + type.exponentBits + type.mantissaBits) / 8;
    std::normal_distribution<float> normal{0, 4};
    Bytes result(std::max(bytes, kPeriod));
    for (std::size_t offset = 0; offset < kPeriod; offset += width)
    {
        auto const bits = std::bit_cast<std::uint32_t>(normal(random));
        auto const exponent = std::max(0, static_cast<int>(bits >> 23 & 0xFF) - 128 + (1 << (type.exponentBits - 1)));
        std::uint32_t const value = ((bits >> 31 << type.exponentBits | exponent) << type.mantissaBits)
            | (bits & 0x7FFFFF) >> (23 - type.mantissaBits);
        std::memcpy(&result[offset], &value, width);
    }
    for (auto offset = kPeriod; offset < bytes; offset += kPeriod)
    {
        std::memcpy(&result[offset], result.data(), std::min(kPeriod, bytes - offset));
    }
    result.resize(bytes);
    return result;
}

inline Bytes noise(std::size_t bytes, std::mt19937& random)
{
    Bytes result(bytes);
    std::ranges::generate(result, std::ref(random));
    return result;
}

[[nodiscard]] inline bool has(Span block, Bytes const& contents)
{
    auto const found = readDevice(block.data, block.bytes);
    return found.size() == contents.size() && std::memcmp(found.data(), contents.data(), found.size()) == 0;
}

} // namespace tensorhold::test
