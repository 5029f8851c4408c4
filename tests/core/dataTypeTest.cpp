#include "tensorhold/core/dataType.h"

#include "support/expect.h"
#include "tensorhold/core/dataTypeTraits.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/memoryType.h"
#include "tensorhold/core/shape.h"
#include "tensorhold/core/stringUtils.h"
#include "tensorhold/core/types.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <map>
#include <set>
#include <sstream>

namespace
{

struct Token
{
    std::int32_t id;
};

struct Unmapped;

} // namespace

template <>
struct tensorhold::TRTDataType<Token>
{
    static constexpr auto value = DataType::kINT32;
};

namespace tensorhold
{
namespace
{

using enum DataType;

template <typename Traits>
constexpr bool kHasType = requires
{
    typename Traits::type;
};

template <typename T>
constexpr bool kIsMapped = requires
{
    TRTDataType<T>::value;
};

template <typename T, DataType kType, bool kIsUnsigned = false>
void expectTraits(char const* name)
{
    using Traits = DataTypeTraits<kType, kIsUnsigned>;
    using PointerTraits = DataTypeTraits<kType, kIsUnsigned, true>;
    static_assert(std::is_same_v<typename Traits::type, T> && Traits::size == sizeof(T));
    static_assert(std::is_array_v<decltype(Traits::name)>);
    static_assert(std::is_same_v<typename PointerTraits::type, T*> && PointerTraits::size == sizeof(T*));
    static_assert(std::string_view{PointerTraits::name} == "*");
    EXPECT_STREQ(Traits::name, name);
}

template <typename T, DataType kType>
void expectPlainMapping(char const* name)
{
    expectTraits<T, kType>(name);
    static_assert(std::is_same_v<decltype(TRTDataType<T>::value), DataType const> && TRTDataType<T>::value == kType);
    static_assert(TRTDataType<T*>::value.isPointer() && TRTDataType<T*>::value.getDataType() == kType);
    static_assert(TRTDataType<T const*>::value.isPointer() && TRTDataType<T const*>::value.getDataType() == kType);
}

TEST(MemoryType, HasFixedValuesAndNames)
{
    EXPECT_STREQ(MemoryTypeString<MemoryType{0}>::value, "GPU");
    EXPECT_STREQ(MemoryTypeString<MemoryType{1}>::value, "CPU");
    EXPECT_STREQ(MemoryTypeString<MemoryType{2}>::value, "PINNED");
    EXPECT_STREQ(MemoryTypeString<MemoryType{3}>::value, "UVM");
    EXPECT_STREQ(MemoryTypeString<MemoryType{4}>::value, "PINNEDPOOL");
    EXPECT_STREQ(getMemoryTypeName(MemoryType{5}), "unknown");
}

TEST(DataType, KeepsTensorRtsValuesWidthsAndStrings)
{
    std::vector<std::string> strings;
    std::vector<std::size_t> bits;
    for (std::int32_t value = 0; value <= 11; ++value)
    {
        strings.push_back(common::getDtypeString(DataType{value}));
        bits.push_back(common::getDTypeSizeInBits(DataType{value}));
    }
    EXPECT_EQ(common::vec2str(strings), "(fp32, fp16, int8, int32, bool, uint8, fp8, bf16, int64, int4, fp4, e8m0)");
    EXPECT_EQ(common::vec2str(bits), "(32, 16, 8, 32, 8, 8, 8, 16, 64, 4, 4, 8)");
    static_assert(common::getDTypeSize(kINT64) == 8 && common::getDTypeSize(kBF16) == 2);
    static_assert(static_cast<int>(kDOUBLE) == 64 && common::getDTypeSize(kCOMPLEX128) == 16);
}

TEST(DataType, CoversSafetensorsAndNumpy)
{
    using Widths = std::map<std::string, std::size_t>;
    Widths safetensors;
    Widths numpy;
    std::set<std::string> names;
    for (auto const& info : kDataTypes)
    {
        EXPECT_EQ(&getDataTypeInfo(info.type), &info);
        EXPECT_TRUE(names.insert(info.name).second) << info.name;
        EXPECT_TRUE(info.safetensorsName == nullptr || safetensors.emplace(info.safetensorsName, info.bits).second);
        EXPECT_TRUE(info.numpyCode == nullptr || numpy.emplace(info.numpyCode, info.bits / 8).second);
    }
    EXPECT_EQ(safetensors,
        (Widths{{"BOOL", 8}, {"F4", 4}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"U8", 8}, {"I8", 8}, {"F8_E5M2", 8},
            {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"I16", 16}, {"U16", 16},
            {"F16", 16}, {"BF16", 16}, {"I32", 32}, {"U32", 32}, {"F32", 32}, {"C64", 64}, {"F64", 64}, {"I64", 64},
            {"U64", 64}}));
    EXPECT_EQ(numpy,
        (Widths{{"b1", 1}, {"i1", 1}, {"i2", 2}, {"i4", 4}, {"i8", 8}, {"u1", 1}, {"u2", 2}, {"u4", 4}, {"u8", 8},
            {"f2", 2}, {"f4", 4}, {"f8", 8}, {"f16", 16}, {"c8", 8}, {"c16", 16}, {"c32", 32}}));
}

TEST(DataType, RefusesUnknownValuesAndTheByteSizeOfPackedTypes)
{
    for (std::int32_t const value : {-1, 12, 25, 63, 78, 116, INT32_MAX, INT32_MIN})
    {
        EXPECT_THROW_WITH(common::getDTypeSizeInBits(DataType{value}), Error, std::to_string(value), "0 to 11");
    }
    EXPECT_THROW_WITH(common::getDTypeSize(kFP4), Error, "fp4", "4 bits");
    EXPECT_THROW_WITH(common::getDTypeSize(kFP6_E3M2), Error, "6 bits");
}

TEST(DataTypeTraits, MapBothWaysForEveryTypeWithACounterpart)
{
    expectPlainMapping<float, kFLOAT>("float");
    expectPlainMapping<half, kHALF>("half");
    expectPlainMapping<std::int8_t, kINT8>("int8");
    expectPlainMapping<std::int32_t, kINT32>("int32");
    expectPlainMapping<std::int64_t, kINT64>("int64");
    expectPlainMapping<bool, kBOOL>("bool");
    expectPlainMapping<std::uint8_t, kUINT8>("uint8");
    expectPlainMapping<__nv_bfloat16, kBF16>("bfloat16");
    expectPlainMapping<__nv_fp8_e4m3, kFP8>("fp8");
    expectPlainMapping<__nv_fp8_e5m2, kFP8_E5M2>("fp8_e5m2");
    expectPlainMapping<__nv_fp8_e8m0, kE8M0>("e8m0");
    expectPlainMapping<double, kDOUBLE>("double");
    expectPlainMapping<std::int16_t, kINT16>("int16");
    expectPlainMapping<std::uint16_t, kUINT16>("uint16");
    expectPlainMapping<std::complex<float>, kCOMPLEX64>("complex64");
    expectPlainMapping<std::complex<double>, kCOMPLEX128>("complex128");
    expectPlainMapping<long double, kLONG_DOUBLE>("longdouble");
    expectPlainMapping<std::complex<long double>, kCOMPLEX_LONG_DOUBLE>("clongdouble");
    static_assert(!kHasType<DataTypeTraits<kFLOAT, true>> && !kHasType<DataTypeTraits<kFLOAT, true, true>>);
    static_assert(!kHasType<DataTypeTraits<kINT8, true>> && !kHasType<DataTypeTraits<kINT4>>);
    static_assert(!kIsMapped<Unmapped> && !kIsMapped<char> && kIsMapped<Token>);
}

TEST(DataTypeTraits, KnowUnsignedTypesByFlagAndByValue)
{
    expectTraits<std::uint32_t, kINT32, true>("uint32");
    expectTraits<std::uint64_t, kINT64, true>("uint64");
    expectTraits<std::uint32_t, kUINT32>("uint32");
    expectTraits<std::uint64_t, kUINT64>("uint64");
    expectTraits<bool, kBOOL, true>("bool");
    expectTraits<std::uint8_t, kUINT8, true>("uint8");
    static_assert(TRTDataType<std::uint32_t>::value == kINT32 && TRTDataType<std::uint32_t>::value.isUnsigned());
    static_assert(TRTDataType<std::uint64_t>::value == kINT64 && TRTDataType<std::uint64_t>::value.isUnsigned());
}

TEST(BufferDataType, ConvertsPointersToInt64)
{
    constexpr BufferDataType kPointer = TRTDataType<std::uint32_t*>::value;
    static_assert(kPointer == BufferDataType::kTrtPointerType && BufferDataType::kTrtPointerType == kINT64);
    static_assert(std::is_same_v<DataTypeTraits<kPointer>::type, std::int64_t>);
    EXPECT_EQ(kPointer.getDataType(), kINT32);
    EXPECT_TRUE(kPointer.isPointer() && kPointer.isUnsigned());
    EXPECT_EQ(kPointer.getSize(), 8);
    EXPECT_EQ(kPointer.getSizeInBits(), 64);

    static_assert(std::is_same_v<decltype(TRTDataType<void*>::value), DataType const>);
    static_assert(TRTDataType<void*>::value == kINT64 && TRTDataType<void const*>::value == kINT64);
    static_assert(TRTDataType<Unmapped*>::value.isPointer() && TRTDataType<float**>::value.isPointer());
    static_assert(TRTDataType<Token*>::value.getDataType() == kINT32);
}

TEST(BufferDataType, IsItsBaseTypeOtherwise)
{
    constexpr BufferDataType kPlain = kHALF;
    static_assert(kPlain == kHALF && kPlain == BufferDataType{kHALF} && kPlain != kFLOAT);
    EXPECT_FALSE(kPlain.isPointer() || kPlain.isUnsigned());
    EXPECT_EQ(kPlain.getSize(), 2);
    EXPECT_EQ(BufferDataType{kFP4}.getSizeInBits(), 4);
    for (auto const type : {kBOOL, kUINT8, kUINT16, kUINT32, kUINT64})
    {
        EXPECT_TRUE(BufferDataType{type}.isUnsigned());
    }
}

TEST(Dims, IsAnAggregateOfRankAndExtentsThatPrints)
{
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
    constexpr Dims kDims{3, 16, 8, 4};
#pragma GCC diagnostic pop
    static_assert(std::is_aggregate_v<Dims> && std::is_trivial_v<Dims> && sizeof(Dims) == 72 && Dims::MAX_DIMS == 8);
    std::ostringstream text;
    text << kDims << Dims{1, {5}} << Dims{} << Dims{-1, {}} << Dims{9, {}};
    EXPECT_EQ(text.str(), "(16, 8, 4)(5)()invalidinvalid");
    EXPECT_EQ(testing::PrintToString(kDims), "(16, 8, 4)") << "found from another namespace";
}

TEST(ConstPointerCast, SharesOrTakesOverTheObject)
{
    auto const shared = std::make_shared<int const>(1);
    static_assert(std::is_same_v<PointerElementType<decltype((shared))>, int const>);
    std::shared_ptr<int> const fromShared = constPointerCast(shared);
    EXPECT_EQ(fromShared, shared);
    EXPECT_EQ(shared.use_count(), 2);

    int const value = 2;
    int deletions = 0;
    auto count = [&](int const*) { ++deletions; };
    std::shared_ptr<int> fromUnique = constPointerCast(std::unique_ptr<int const, decltype(count)>{&value, count});
    EXPECT_EQ(fromUnique.get(), &value);
    EXPECT_EQ(deletions, 0);
    fromUnique.reset();
    EXPECT_EQ(deletions, 1);
}

TEST(NonNegative, GivesTheUnsignedValueOrThrows)
{
    static_assert(std::is_same_v<decltype(nonNegative(std::int64_t{})), std::uint64_t>);
    EXPECT_EQ(nonNegative(0), 0U);
    EXPECT_EQ(nonNegative(SIZE_MAX), SIZE_MAX);
    EXPECT_THROW_WITH(nonNegative(-7), Error, "-7");
}

TEST(StringUtils, WritesLists)
{
    EXPECT_EQ(common::vec2str(std::vector<float>{}), "()");
    EXPECT_EQ(common::vec2str(std::vector<float>{1.5F, -2}), "(1.5, -2)");
    EXPECT_EQ(common::vec2str(std::vector<bool>{true, false}), "(1, 0)");
    EXPECT_EQ(common::vec2str(std::vector<std::int8_t>{-3, 65}), "(-3, 65)");
    EXPECT_EQ(common::vec2str(std::vector<half>{half{0.5F}}), "(0.5)");
    EXPECT_EQ(common::vec2str(std::vector<__nv_bfloat16>{__nv_bfloat16{2.5F}}), "(2.5)");
    EXPECT_EQ(common::vec2str(std::vector<__nv_fp8_e4m3>{__nv_fp8_e4m3{0.25F}}), "(0.25)");
    std::array<std::uint8_t, 3> bytes{0, 200, 7};
    EXPECT_EQ(common::arr2str(bytes.data(), 2), "(0, 200)");
    EXPECT_EQ(common::arr2str<int>(nullptr, 0), "()");
    EXPECT_THROW_WITH(common::arr2str<int>(nullptr, 3), Error, "3 items", "null");
}

TEST(StringUtils, FormatsTextOfAnyLength)
{
    std::string const text(5000, 'x');
    EXPECT_EQ(common::fmtstr("%s %03d %.1f%%", text.c_str(), 7, 2.5), text + " 007 2.5%");
    EXPECT_EQ(common::fmtstr("%s", ""), "");
    EXPECT_EQ(common::fmtstr(std::string{"100%d"}), "100%d");
}

} // namespace
} // namespace tensorhold
