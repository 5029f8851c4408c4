#pragma once

#include "tensorhold/core/dataType.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tensorhold::test
{

//! Inputs for one pair of types, and what a naive reference makes of them.
struct ConversionCase
{
    DataType from;
    DataType to;
    std::size_t count;
    std::vector<std::uint8_t> input;
    std::vector<std::uint8_t> expected;

    //! Compares the bits of the first `size` elements.
    [[nodiscard]] testing::AssertionResult matches(void const* output, std::size_t size) const;
};

//! Every pair of different types that converts. Types up to 16 bits give every value. Wider ones give random bits
//! first, then each of the destination's rounding boundaries with its neighbours.
[[nodiscard]] std::vector<ConversionCase> const& conversionCases();

} // namespace tensorhold::test
