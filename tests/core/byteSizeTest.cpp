#include "tensorhold/core/byteSize.h"

#include "support/expect.h"
#include "tensorhold/core/error.h"

#include <cstdint>

namespace tensorhold
{
namespace
{

TEST(ByteSize, ReadsBinaryDecimalAndBareUnitsInAnyCase)
{
    std::initializer_list<std::pair<char const*, std::size_t>> const cases{{"0", 0}, {"4096", 4096}, {"17 B", 17},
        {"512MiB", 512 * kMiB}, {"1.5 GiB", 1536 * kMiB}, {"12GB", 12'000'000'000}, {"0.1kb", 100}, {"2k", 2 * kKiB},
        {"3Gi", 3 * kGiB}, {"1tib", 1024 * kGiB}, {".5M", 512 * kKiB}, {" 8 gIb\r\n", 8 * kGiB}, {"0.001KiB", 1}};
    for (auto const& [text, bytes] : cases)
    {
        EXPECT_EQ(parseByteSize(text), bytes) << text;
    }
}

TEST(ByteSize, RefusesAnythingElseAndShowsAnExample)
{
    for (char const* const text : {"", " ", "GiB", ".", "-1", "+1", "1.5", "1..2K", "1,5GiB", "1e3", "0x10", "nan",
             "inf", "1 2", "5 GiBs", "5iB"})
    {
        EXPECT_THROW_WITH(parseByteSize(text), Error, '"' + std::string{text} + '"', "512MiB");
    }
    EXPECT_THROW_WITH(parseByteSize({}), Error, "is not a size");
}

TEST(ByteSize, IsExactUpToTheLargestAndRefusesMore)
{
    EXPECT_EQ(parseByteSize("18446744073709551615"), SIZE_MAX);
    EXPECT_THROW_WITH(parseByteSize("18446744073709551616"), Error, "largest", "18446744073709551615");
    EXPECT_THROW_WITH(parseByteSize("16777216TiB"), Error, "16777216TiB", "largest");
}

TEST(ByteSize, EscapesControlCharactersInItsMessage)
{
    EXPECT_THROW_WITH(parseByteSize("\x1b[2J"), Error, "\\x1b[2J");
}

TEST(ByteSize, IsWrittenInTheLargestUnitThatItFills)
{
    EXPECT_EQ(formatByteSize(0), "0 B");
    EXPECT_EQ(formatByteSize(1023), "1023 B");
    EXPECT_EQ(formatByteSize(1536), "1.50 KiB");
    EXPECT_EQ(formatByteSize(kMiB - 10), "1023.99 KiB");
    EXPECT_EQ(formatByteSize(kMiB - 1), "1.00 MiB");
    EXPECT_EQ(formatByteSize(kMiB), "1.00 MiB");
    EXPECT_EQ(formatByteSize(19 * kGiB + 307 * kMiB), "19.30 GiB");
    EXPECT_EQ(formatByteSize(SIZE_MAX), "16.00 EiB");
}

} // namespace
} // namespace tensorhold
