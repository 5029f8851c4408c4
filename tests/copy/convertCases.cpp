//! A reference for conversions that shares nothing with the library: it searches a list of a type's values.

#include "convertCases.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <random>

namespace tensorhold::test
{
namespace
{

using Codes = std::vector<std::uint64_t>;

constexpr auto kInfinity = std::numeric_limits<double>::infinity();

struct Format
{
    std::uint64_t sign;
    bool hasInfinity;
    //! By code. The last is the first that overflows, with the value it would have if the exponents went on.
    std::vector<double> values;

    Format(int exponentBits, int mantissaBits, bool infinite)
        : sign{1U << (exponentBits + mantissaBits)}
        , hasInfinity{infinite}
    {
        int const unit = 1 << mantissaBits;
        int const bias = (1 << (exponentBits - 1)) - 1;
        for (int code = 0; code <= static_cast<int>(sign) - (infinite ? unit : 1); ++code)
        {
            values.push_back(code < unit ? std::ldexp(code, 1 - bias - mantissaBits)
                                         : std::ldexp(unit + code % unit, code / unit - bias - mantissaBits));
        }
    }

    [[nodiscard]] double decode(std::uint64_t code) const
    {
        auto const magnitude = code % sign;
        auto const special = hasInfinity && magnitude == values.size() - 1 ? kInfinity : std::nan("");
        return std::copysign(magnitude < values.size() - 1 ? values[magnitude] : special, code < sign ? 1 : -1);
    }

    [[nodiscard]] std::uint64_t encode(double value) const
    {
        if (std::isnan(value))
        {
            return sign - 1;
        }
        auto const magnitude = std::abs(value);
        auto const* const list = values.data();
        std::size_t low = 0;
        for (auto high = values.size() - 1; high - low > 1;)
        {
            auto const middle = (low + high) / 2;
            (list[middle] <= magnitude ? low : high) = middle;
        }
        auto const tie = (list[low] + list[low + 1]) / 2;
        auto const isUp = magnitude > tie || (magnitude == tie && low % 2 != 0);
        return low + (isUp ? 1 : 0) + (std::signbit(value) ? sign : 0);
    }
};

//! Null unless the type is a float narrower than f32.
Format const* formatOf(DataType type)
{
    static std::map<DataType, Format> const formats{{DataType::kHALF, {5, 10, true}}, {DataType::kBF16, {8, 7, true}},
        {DataType::kFP8, {4, 3, false}}, {DataType::kFP8_E5M2, {5, 2, true}}};
    return formats.contains(type) ? &formats.at(type) : nullptr;
}

//! For f32 or f64.
std::uint64_t codeOf(double value, DataType type)
{
    return type == DataType::kFLOAT ? std::bit_cast<std::uint32_t>(static_cast<float>(value))
                                    : std::bit_cast<std::uint64_t>(value);
}

//! Ties of `to` and their neighbours in `from`, which is f32 or f64, with both signs.
void addBoundaries(Codes& codes, DataType from, DataType to)
{
    auto const add = [&](std::uint64_t code)
    {
        codes.push_back(code);
        codes.push_back(code ^ codeOf(-0.0, from));
    };
    auto const addAround = [&](double value)
    {
        for (auto const step : {-1, 0, 1})
        {
            add(codeOf(value, from) + step);
        }
    };
    // The edges of f32, and its ties there and at 1.
    for (auto const value : {0.0, 0x1p-150, 0x1p-149, 0x3p-150, 0x1p-126, 0x1.000001p0, 0x1.000003p0, 0x1.fffffep127,
             0x1.ffffffp127, kInfinity})
    {
        addAround(value);
    }
    auto const* const format = formatOf(to);
    for (std::size_t code = 1; format != nullptr && code < format->values.size(); ++code)
    {
        auto const tie = (format->values[code - 1] + format->values[code]) / 2;
        addAround(tie);
        // An f64's own neighbours round to the tie on their way through f32. These do not.
        if (from == DataType::kDOUBLE)
        {
            add(codeOf(std::nextafter(static_cast<float>(tie), 0.0F), from));
            add(codeOf(std::nextafter(static_cast<float>(tie), HUGE_VALF), from));
        }
    }
}

Codes makeInputs(DataType from, DataType to, bool isFloat)
{
    auto const bits = common::getDTypeSizeInBits(from);
    std::mt19937_64 random{1};
    Codes codes;
    for (std::uint64_t index = 0; index < (bits == 16 ? 65536 : 4096); ++index)
    {
        // An odd factor visits every short code, in a mixed order.
        codes.push_back((bits <= 16 ? index * 40503 : random()) << (64 - bits) >> (64 - bits));
    }
    if (bits > 16 && isFloat)
    {
        // Random bits seldom fall in the range of the narrow types.
        for (int index = 0; index < 4096; ++index)
        {
            codes.push_back(codeOf(std::ldexp(static_cast<std::int64_t>(random()), index % 48 - 92), from));
        }
        addBoundaries(codes, from, to);
    }
    for (std::size_t bit = 0; bits > 16 && !isFloat && bit < bits; ++bit)
    {
        auto const power = std::uint64_t{1} << bit;
        codes.insert(codes.end(), {power, power - 1, (0 - power) << (64 - bits) >> (64 - bits)});
    }
    return codes;
}

void convertFloats(Codes& codes, DataType from, DataType to)
{
    auto const* const source = formatOf(from);
    auto const* const destination = formatOf(to);
    for (auto& code : codes)
    {
        auto const value = from == DataType::kFLOAT
            ? std::bit_cast<float>(static_cast<std::uint32_t>(code))
            : static_cast<float>(source != nullptr ? source->decode(code) : std::bit_cast<double>(code));
        if (destination != nullptr)
        {
            code = destination->encode(value);
        }
        else
        {
            code = std::isnan(value) ? codeOf(-0.0, to) - 1 : codeOf(value, to);
        }
    }
}

void extendSigns(Codes& codes, DataType from)
{
    auto const& info = getDataTypeInfo(from);
    for (auto& code : codes)
    {
        code |= info.name[0] != 'u' && code >> (info.bits - 1) != 0 ? ~std::uint64_t{0} << (info.bits - 1) : 0;
    }
}

//! Keeps the low bytes of each code.
std::vector<std::uint8_t> pack(Codes const& codes, DataType type)
{
    auto const width = common::getDTypeSize(type);
    std::vector<std::uint8_t> bytes(codes.size() * width);
    for (auto* next = bytes.data(); auto const& code : codes)
    {
        std::memcpy(next, &code, width);
        next += width;
    }
    return bytes;
}

std::vector<ConversionCase> makeCases()
{
    using enum DataType;
    std::vector const floats{kDOUBLE, kFLOAT, kHALF, kBF16, kFP8, kFP8_E5M2};
    std::vector const integers{kINT8, kUINT8, kINT16, kUINT16, kINT32, kUINT32, kINT64, kUINT64};
    std::vector<ConversionCase> cases;
    for (auto const isFloat : {true, false})
    {
        for (auto const from : isFloat ? floats : integers)
        {
            for (auto const to : isFloat ? floats : integers)
            {
                if (from != to)
                {
                    auto codes = makeInputs(from, to, isFloat);
                    auto input = pack(codes, from);
                    isFloat ? convertFloats(codes, from, to) : extendSigns(codes, from);
                    cases.push_back({from, to, codes.size(), std::move(input), pack(codes, to)});
                }
            }
        }
    }
    return cases;
}

} // namespace

testing::AssertionResult ConversionCase::matches(void const* output, std::size_t size) const
{
    if (std::memcmp(output, expected.data(), size * common::getDTypeSize(to)) == 0)
    {
        return testing::AssertionSuccess();
    }
    std::size_t index = 0;
    auto const read = [&](void const* array, DataType type)
    {
        std::uint64_t code = 0;
        auto const width = common::getDTypeSize(type);
        std::memcpy(&code, static_cast<std::byte const*>(array) + index * width, width);
        return code;
    };
    while (read(output, to) == read(expected.data(), to))
    {
        ++index;
    }
    return testing::AssertionFailure() << (testing::Message()
               << "element " << index << " of " << size << ", " << getDataTypeInfo(from).name << " 0x" << std::hex
               << read(input.data(), from) << ", became " << getDataTypeInfo(to).name << " 0x" << read(output, to)
               << ", not 0x" << read(expected.data(), to));
}

std::vector<ConversionCase> const& conversionCases()
{
    static auto const cases = makeCases();
    return cases;
}

} // namespace tensorhold::test
