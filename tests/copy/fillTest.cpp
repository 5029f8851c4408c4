#include "copy/region.h"
#include "support/blockedStream.h"
#include "support/expect.h"

#include <bit>
#include <limits>

namespace tensorhold::test
{
namespace
{

template <typename T>
using Limits = std::numeric_limits<T>;

class TypedFill : public WithCopyStream
{
protected:
    TypedFill()
    {
        for (auto const place : {Place::kCPU, Place::kPINNED, Place::kMANAGED, Place::kGPU})
        {
            regions.emplace_back(place, 8 * kKiB);
        }
    }

    ~TypedFill() override
    {
        finish(stream);
        for (auto const& region : regions)
        {
            EXPECT_TRUE(region.isAsExpected());
        }
    }

    //! In each memory: aligned, misaligned and strided.
    template <typename Value>
    testing::AssertionResult writes(DataType type, Value value, std::uint64_t bits)
    {
        for (auto& region : regions)
        {
            region.scramble();
            for (auto const& destination : {region.tensor(type, dims({37})), region.tensor(type, dims({37}), 2049),
                     region.tensor(type, dims({5, 3}), dims({-16, 2}), 7 * kKiB)})
            {
                region.expectFill(destination, bits);
                fill(destination, value, stream);
            }
            finish(stream);
            if (auto result = region.isAsExpected(); !result)
            {
                return result << " in " << describe(region.tensor(type, dims({})));
            }
        }
        return testing::AssertionSuccess();
    }

    template <typename Value>
    void expectRefused(DataType type, Value value, std::string_view text)
    {
        for (auto const& region : regions)
        {
            EXPECT_THROW_WITH(fill(region.tensor(type, dims({8})), value, stream), Error, text);
        }
    }

    template <typename Integer>
    void expectWholeRange(DataType type)
    {
        for (auto const value : {Limits<Integer>::min(), Limits<Integer>::max()})
        {
            EXPECT_TRUE(writes(type, value, static_cast<std::make_unsigned_t<Integer>>(value))) << +value;
        }
        EXPECT_TRUE(writes(type, 100.0, 100));
        if constexpr (sizeof(Integer) < sizeof(std::int64_t))
        {
            for (auto const value :
                {std::int64_t{Limits<Integer>::min()} - 1, std::int64_t{Limits<Integer>::max()} + 1})
            {
                expectRefused(type, value, std::to_string(value));
                expectRefused(type, static_cast<double>(value), std::to_string(value));
            }
        }
    }

    std::vector<Region> regions;
};

TEST_F(TypedFill, AFloatingTypeTakesAnyKindOfNumber)
{
    auto const bitsOf = [](double value, DataType type)
    { return convertExact(std::bit_cast<std::uint64_t>(value), DataType::kDOUBLE, type); };
    for (auto const type : kFloatTypes)
    {
        EXPECT_TRUE(writes(type, -1.75, bitsOf(-1.75, type)));
        EXPECT_TRUE(writes(type, 0.25F, bitsOf(0.25, type)));
        EXPECT_TRUE(writes(type, -3, bitsOf(-3, type)));
        EXPECT_TRUE(writes(type, 56U, bitsOf(56, type)));
        EXPECT_TRUE(writes(type, 0, 0));
        EXPECT_TRUE(writes(type, -0.0, std::uint64_t{1} << (common::getDTypeSizeInBits(type) - 1)));
    }
}

TEST_F(TypedFill, AFloatingTypeRoundsToTheNearest)
{
    EXPECT_TRUE(writes(DataType::kDOUBLE, 0.1, std::bit_cast<std::uint64_t>(0.1)));
    EXPECT_TRUE(writes(DataType::kFLOAT, 0.1, std::bit_cast<std::uint32_t>(0.1F)));
    EXPECT_TRUE(writes(DataType::kHALF, 0.1, 0x2E66));
    EXPECT_TRUE(writes(DataType::kBF16, 0.1, 0x3DCD));
    EXPECT_TRUE(writes(DataType::kFP8, 0.1, 0x1D));
    EXPECT_TRUE(writes(DataType::kFP8_E5M2, 0.1, 0x2E));
    EXPECT_TRUE(writes(DataType::kHALF, 1e6, 0x7C00));
    EXPECT_TRUE(writes(DataType::kBF16, -Limits<float>::infinity(), 0xFF80));
}

TEST_F(TypedFill, AnIntegerTypeTakesItsWholeRangeAndNoMore)
{
    expectWholeRange<std::int8_t>(DataType::kINT8);
    expectWholeRange<std::uint8_t>(DataType::kUINT8);
    expectWholeRange<std::int16_t>(DataType::kINT16);
    expectWholeRange<std::uint16_t>(DataType::kUINT16);
    expectWholeRange<std::int32_t>(DataType::kINT32);
    expectWholeRange<std::uint32_t>(DataType::kUINT32);
    expectWholeRange<std::int64_t>(DataType::kINT64);
    expectWholeRange<std::uint64_t>(DataType::kUINT64);
    EXPECT_TRUE(writes(DataType::kINT64, -0x1p63, std::uint64_t{1} << 63));
    EXPECT_TRUE(writes(DataType::kUINT64, 0x1p63, std::uint64_t{1} << 63));
    expectRefused(DataType::kINT64, std::uint64_t{1} << 63, "9223372036854775808");
    expectRefused(DataType::kINT64, 0x1p63, "int64");
    expectRefused(DataType::kUINT64, 0x1p64, "uint64");
    expectRefused(DataType::kUINT64, -1, "-1");
}

TEST_F(TypedFill, AnIntegerTypeRefusesWhatIsNoInteger)
{
    expectRefused(DataType::kINT32, 2.5, "2.5");
    expectRefused(DataType::kINT64, Limits<double>::quiet_NaN(), "nan");
    expectRefused(DataType::kUINT8, Limits<double>::infinity(), "inf");
}

TEST_F(TypedFill, BoolTakesZeroAndOne)
{
    EXPECT_TRUE(writes(DataType::kBOOL, true, 1));
    EXPECT_TRUE(writes(DataType::kBOOL, false, 0));
    EXPECT_TRUE(writes(DataType::kBOOL, 1.0, 1));
    expectRefused(DataType::kBOOL, 2, "2");
    expectRefused(DataType::kBOOL, -1, "-1");
}

TEST_F(TypedFill, AnyOtherTypeTakesOnlyZero)
{
    for (auto const type : {DataType::kFP8_E4M3FNUZ, DataType::kFP8_E5M2FNUZ, DataType::kCOMPLEX64,
             DataType::kCOMPLEX128, DataType::kLONG_DOUBLE, DataType::kCOMPLEX_LONG_DOUBLE})
    {
        EXPECT_TRUE(writes(type, 0, 0));
        EXPECT_TRUE(writes(type, 0.0, 0));
        expectRefused(type, 7, "7");
    }
    // It has no zero.
    expectRefused(DataType::kE8M0, 0, "e8m0");
}

TEST_F(TypedFill, APackedTypeIsZeroedInWholeBytes)
{
    for (auto& region : regions)
    {
        fill(region.tensor(DataType::kFP4, dims({3, 8})).narrow(1, 2, 4), 0, stream);
        region.expectFill(region.tensor(DataType::kUINT8, dims({3, 4})).narrow(1, 1, 2), 0);
        fill(region.tensor(DataType::kFP6_E2M3, dims({8}), 100), 0, stream);
        region.expectFill(region.bytes().narrow(0, 100, 6), 0);
        EXPECT_THROW_WITH(fill(region.tensor(DataType::kINT4, dims({4}), dims({2}), 200), 0, stream), Error, "int4");
    }
    expectRefused(DataType::kFP4, 3, "3");
}

TEST_F(TypedFill, RefusesADestinationThatOverlapsItself)
{
    for (auto const& region : regions)
    {
        auto const destination = region.tensor(DataType::kFLOAT, dims({3, 4}), dims({2, 1}), 0);
        EXPECT_THROW_WITH(fill(destination, 1, stream), Error, "(3, 4)", "(2, 1)");
    }
}

TEST_F(TypedFill, IsQueuedForGpuAndManagedMemory)
{
    for (auto const place : {Place::kGPU, Place::kMANAGED})
    {
        Region region{place, kKiB};
        auto const matrix = region.tensor(DataType::kINT32, dims({16, 16}));
        StreamGate gate{stream};
        fill(matrix, 0, stream);
        fill(matrix.select(1, 3), 7, stream);
        EXPECT_TRUE(region.isAsExpected()) << place;
        gate.release();
        finish(stream);
        region.expectFill(matrix, 0);
        region.expectFill(matrix.select(1, 3), 7);
        EXPECT_TRUE(region.isAsExpected()) << place;
    }
}

TEST_F(TypedFill, OfPinnedMemoryWaitsForAnEarlierUpload)
{
    Transfer upload{{Place::kPINNED, Place::kGPU}, Transfer::Kind::kCONTIGUOUS};
    upload.renew();
    StreamGate gate{stream};
    upload.run(stream);
    gate.releaseAfter();
    fill(upload.source, 0, stream);
    EXPECT_TRUE(gate.isReleased());
    upload.from.expectFill(upload.source, 0);
    EXPECT_TRUE(upload.from.isAsExpected());
    EXPECT_TRUE(upload.to.isAsExpected());
}

} // namespace
} // namespace tensorhold::test
