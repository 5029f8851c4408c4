#include "copy/convert/hostConvert.h"

#include "convertCases.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <string>

namespace tensorhold::test
{
namespace
{

//! On a processor without AVX2 and F16C, all three are the portable one.
class HostConversion : public testing::TestWithParam<std::string>
{
protected:
    static void convert(DataType from, void const* source, DataType to, void* destination, std::size_t count)
    {
        GetParam() == "portable" ? convertPortably(from, source, to, destination, count)
                                 : convertOnHost(from, source, to, destination, count, GetParam() == "pastCache");
    }

    static int toByte(double value, DataType type)
    {
        std::uint8_t byte{};
        convert(DataType::kDOUBLE, &value, type, &byte, 1);
        return byte;
    }

    //! The source ends with its allocation, and the destination lies between guards.
    static testing::AssertionResult convertsInside(
        ConversionCase const& pair, std::size_t sourceShift, std::size_t destinationShift, std::size_t count)
    {
        static std::vector<std::uint8_t> const guard(128, 0xA5);
        auto const read = count * common::getDTypeSize(pair.from);
        auto const written = count * common::getDTypeSize(pair.to);
        auto const source = std::make_unique_for_overwrite<std::uint8_t[]>(sourceShift + read);
        std::memcpy(source.get() + sourceShift, pair.input.data(), read);
        auto const size = written + 3 * guard.size();
        auto const space = std::make_unique_for_overwrite<std::uint8_t[]>(size);
        std::memset(space.get(), guard[0], size);
        auto* const destination
            = space.get() + guard.size() + (destinationShift - reinterpret_cast<std::uintptr_t>(space.get())) % 64;
        convert(pair.from, source.get() + sourceShift, pair.to, destination, count);
        if (std::memcmp(destination - guard.size(), guard.data(), guard.size()) != 0
            || std::memcmp(destination + written, guard.data(), guard.size()) != 0)
        {
            return testing::AssertionFailure() << "wrote outside " << count << " of " << getDataTypeInfo(pair.to).name;
        }
        return pair.matches(destination, count);
    }
};

TEST_P(HostConversion, GivesTheBitsOfTheReference)
{
    for (auto const& pair : conversionCases())
    {
        EXPECT_TRUE(convertsInside(pair, 0, 0, pair.count));
    }
}

TEST_P(HostConversion, TakesAnyAlignmentAndLength)
{
    for (auto const& pair : conversionCases())
    {
        for (std::size_t shift = 0; shift < 64; ++shift)
        {
            ASSERT_TRUE(convertsInside(pair, shift, shift * 5, shift)) << shift;
            ASSERT_TRUE(convertsInside(pair, shift * 3, shift, 225 + shift)) << shift;
            // Long enough to bypass the cache.
            ASSERT_TRUE(convertsInside(pair, 64 - shift, shift, 1024 + shift * 5)) << shift;
        }
    }
}

TEST_P(HostConversion, OverflowsAndRoundsTwiceAsPyTorchDoes)
{
    EXPECT_EQ(toByte(464, DataType::kFP8), 0x7E);
    EXPECT_EQ(toByte(464.1, DataType::kFP8), 0x7F);
    EXPECT_EQ(toByte(HUGE_VAL, DataType::kFP8), 0x7F);
    EXPECT_EQ(toByte(61439, DataType::kFP8_E5M2), 0x7B);
    EXPECT_EQ(toByte(61440, DataType::kFP8_E5M2), 0x7C);
    // Above the tie between 1 and 1.125, but by less than f32 holds.
    EXPECT_EQ(toByte(1.0625 + 0x1p-40, DataType::kFP8), 0x38);
}

INSTANTIATE_TEST_SUITE_P(Paths, HostConversion, testing::Values("portable", "vector", "pastCache"),
    [](auto const& path) { return path.param; });

TEST(CanConvert, AcceptsOnlyFloatsWithFloatsAndIntegersWithIntegers)
{
    for (auto const& from : kDataTypes)
    {
        for (auto const& to : kDataTypes)
        {
            auto const isListed = [&](ConversionCase const& pair)
            { return pair.from == from.type && (pair.to == to.type || from.type == to.type); };
            EXPECT_EQ(canConvert(from.type, to.type), std::ranges::any_of(conversionCases(), isListed))
                << from.name << " to " << to.name;
        }
    }
}

} // namespace
} // namespace tensorhold::test
