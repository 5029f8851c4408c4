#include "runtime/buffers.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/graph.h"

#include <complex>
#include <iomanip>
#include <limits>
#include <numeric>
#include <sstream>

namespace tensorhold::test
{
namespace
{

using PrintingTest = WithSmallPinnedChunks;

template <typename Printable>
std::string textOf(Printable const& printable)
{
    std::ostringstream stream;
    stream << printable;
    return stream.str();
}

template <typename Printable>
std::string bodyOf(Printable const& printable)
{
    auto const text = textOf(printable);
    return text.substr(text.find("vals: \n") + 7);
}

//! The body of a tensor that holds 0, 1, 2 and so on.
std::string bodyOfShape(std::initializer_list<ITensor::DimType64> extents)
{
    auto const tensor = BufferManager::cpu(ITensor::makeShape(extents), DataType::kINT32);
    BufferRange<std::int32_t> range{*tensor};
    std::iota(range.begin(), range.end(), 0);
    return bodyOf(*tensor);
}

//! The list for `stored`, read as elements of `type`.
template <typename T = std::uint8_t>
std::string listOf(DataType type, std::vector<T> stored)
{
    auto const size = stored.size() * sizeof(T) * 8 / common::getDTypeSizeInBits(type);
    auto const body = bodyOf(*IBuffer::wrap(stored.data(), type, size));
    return body.substr(0, body.size() - 1);
}

TEST_F(PrintingTest, ShowsTheShapeAndValuesFromEachKindOfMemory)
{
    BufferManager const manager;
    for (auto const type : kMemoryTypes)
    {
        auto const tensor = manager.copyFrom(std::vector{1.0F, 2.5F, -3.0F, 4.0F}, ITensor::makeShape({2, 2}), type);
        EXPECT_EQ(textOf(*tensor), "shape: (2, 2)\nvals: \ni=0: (1, 2.5)\ni=1: (-3, 4)\n");
        EXPECT_EQ(textOf<IBuffer>(*tensor), "shape: (4)\nvals: \n(1, 2.5, -3, 4)\n");
        EXPECT_EQ(textOf(*manager.emptyBuffer(type)), "shape: (0)\nvals: \n()\n");
        EXPECT_EQ(textOf(*manager.emptyTensor(type)), "shape: ()\nvals: \n()\n");
    }
}

TEST_F(PrintingTest, LaysOutRowsByRank)
{
    EXPECT_EQ(bodyOfShape({2, 2, 2}), "i=0 j=0: (0, 1)\ni=0 j=1: (2, 3)\ni=1 j=0: (4, 5)\ni=1 j=1: (6, 7)\n");
    EXPECT_EQ(bodyOfShape({2, 2, 1}), "i=0: (0, 1)\ni=1: (2, 3)\n");
    EXPECT_EQ(bodyOfShape({3, 1, 1}), "(0, 1, 2)\n");
    EXPECT_EQ(bodyOfShape({3, 1}), "(0, 1, 2)\n");
    EXPECT_EQ(bodyOfShape({1, 1, 1, 1}), "Not printing elements for more than 3 dims\n");
}

TEST_F(PrintingTest, ReadsNothingFromAnEmptyTensor)
{
    EXPECT_EQ(bodyOfShape({3, 0}), "()\n");
    EXPECT_EQ(bodyOfShape({2, 3, 0}), "i=0: ()\ni=1: ()\n");
    EXPECT_EQ(bodyOfShape({0, 3}), "");
}

TEST_F(PrintingTest, WritesIntegersAndBoolAsNumbers)
{
    EXPECT_EQ(listOf(DataType::kBOOL, {0, 1, 2}), "(0, 1, 1)");
    EXPECT_EQ(listOf(DataType::kUINT8, {65, 255}), "(65, 255)");
    EXPECT_EQ(listOf(DataType::kINT8, {65, 128}), "(65, -128)");
    EXPECT_EQ(listOf(DataType::kINT4, {0xF7, 0x08}), "(7, -1, -8, 0)");
    EXPECT_EQ(listOf<std::int16_t>(DataType::kINT16, {-300, 300}), "(-300, 300)");
    EXPECT_EQ(listOf<std::int16_t>(DataType::kUINT16, {-1}), "(65535)");
    EXPECT_EQ(listOf<std::int32_t>(DataType::kUINT32, {-1}), "(4294967295)");
    EXPECT_EQ(listOf<std::int64_t>(DataType::kINT64, {-5000000000}), "(-5000000000)");
    EXPECT_EQ(listOf<std::int64_t>(DataType::kUINT64, {-1}), "(18446744073709551615)");
}

TEST_F(PrintingTest, WritesNarrowFloatsAsFloat)
{
    EXPECT_EQ(listOf<std::uint16_t>(DataType::kHALF, {0x3E00, 0x7BFF, 0x0001, 0x8000, 0xFC00, 0x7E00}),
        "(1.5, 65504, 5.96046e-08, -0, -inf, nan)");
    EXPECT_EQ(listOf<std::uint16_t>(DataType::kBF16, {0xC020, 0x7F7F, 0x7F80}), "(-2.5, 3.38953e+38, inf)");
    EXPECT_EQ(listOf(DataType::kFP8, {0x38, 0xFE, 0x01, 0x7F}), "(1, -448, 0.00195312, nan)");
    EXPECT_EQ(listOf(DataType::kFP8_E5M2, {0x3C, 0x7B, 0x7C, 0x7D}), "(1, 57344, inf, nan)");
    EXPECT_EQ(listOf(DataType::kFP8_E4M3FNUZ, {0x40, 0x7F, 0x80}), "(1, 240, nan)");
    EXPECT_EQ(listOf(DataType::kFP8_E5M2FNUZ, {0x40, 0xFF, 0x80}), "(1, -57344, nan)");
    EXPECT_EQ(listOf(DataType::kE8M0, {127, 130, 255}), "(1, 8, nan)");
    EXPECT_EQ(listOf(DataType::kFP4, {0x71, 0xF2}), "(0.5, 6, 1, -6)");
    // The codes 0x01, 0x1F, 0x08 and 0x3F.
    EXPECT_EQ(listOf(DataType::kFP6_E2M3, {0xC1, 0x87, 0xFC}), "(0.125, 7.5, 1, -7.5)");
    EXPECT_EQ(listOf(DataType::kFP6_E3M2, {0xC1, 0x87, 0xFC}), "(0.0625, 28, 0.5, -28)");
}

TEST_F(PrintingTest, WritesWideFloatsAndComplexNumbers)
{
    EXPECT_EQ(listOf<double>(DataType::kDOUBLE, {1e300}), "(1e+300)");
    EXPECT_EQ(listOf<long double>(DataType::kLONG_DOUBLE, {0.5L, 2}), "(0.5, 2)");
    EXPECT_EQ(listOf<float>(DataType::kCOMPLEX64, {1, 2, 3, 4}), "((1,2), (3,4))");
    EXPECT_EQ(listOf<double>(DataType::kCOMPLEX128, {1, -2}), "((1,-2))");
    EXPECT_EQ(listOf<long double>(DataType::kCOMPLEX_LONG_DOUBLE, {1, -2}), "((1,-2))");
}

TEST_F(PrintingTest, FollowsTheStreamsPrecision)
{
    std::vector values{3.14159F};
    std::ostringstream stream;
    stream << std::setprecision(3) << *IBuffer::wrap(values);
    EXPECT_EQ(stream.str(), "shape: (1)\nvals: \n(3.14)\n");
}

TEST_F(PrintingTest, WaitsForTheWorkQueuedOnAnyStreamOfTheDevice)
{
    for (auto const type : {MemoryType::kGPU, MemoryType::kUVM})
    {
        BufferManager const manager;
        auto const buffer = manager.copyFrom(Bytes(2), type);
        manager.getStream().synchronize();
        BlockedStream busy;
        fillDevice(buffer->data(), 7, 2, busy);
        busy.releaseAfter();
        EXPECT_EQ(bodyOf(*buffer), "(7, 7)\n");
    }
}

TEST_F(PrintingTest, ReadsFromADeviceThatIsNotCurrent)
{
    SKIP_UNLESS_DEVICES(2);
    common::setDevice(1);
    auto const buffer = BufferManager{}.copyFrom(Bytes{4, 5}, MemoryType::kGPU);
    common::setDevice(0);
    EXPECT_EQ(bodyOf(*buffer), "(4, 5)\n");
    EXPECT_EQ(common::getDevice(), 0);
}

TEST_F(PrintingTest, SaysThatItCannotWaitForACapturingDevice)
{
    BufferManager const manager;
    auto const buffer = manager.gpu(2);
    CapturedGraph const graph{manager.getStream()};
    EXPECT_THROW_WITH(textOf(*buffer), Error, "printing", "capturing");
}

} // namespace
} // namespace tensorhold::test
