#include "runtime/elementText.h"

#include <cmath>
#include <complex>
#include <cstdint>
#include <cstring>
#include <limits>
#include <ostream>

namespace tensorhold
{
namespace
{

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

//! A sign bit, then an exponent, then a mantissa.
struct FloatFormat
{
    //! Which codes are not finite numbers.
    enum class Special
    {
        kIEEE,          //!< The top exponent is infinity or NaN.
        kALL_ONES,      //!< The top exponent with the top mantissa is NaN.
        kNEGATIVE_ZERO, //!< That code is NaN, and the bias is one higher.
        kNONE
    };

    int exponentBits;
    int mantissaBits;
    Special special;
};

float decode(unsigned int code, FloatFormat format)
{
    using enum FloatFormat::Special;
    auto const topMantissa = (1U << format.mantissaBits) - 1;
    auto const topExponent = (1U << format.exponentBits) - 1;
    auto const mantissa = code & topMantissa;
    auto const exponent = (code >> format.mantissaBits) & topExponent;
    auto const sign = (code >> (format.mantissaBits + format.exponentBits)) != 0 ? -1.0F : 1.0F;
    if (format.special == kIEEE && exponent == topExponent)
    {
        return mantissa == 0 ? sign * std::numeric_limits<float>::infinity() : kNaN;
    }
    if ((format.special == kALL_ONES && exponent == topExponent && mantissa == topMantissa)
        || (format.special == kNEGATIVE_ZERO && sign < 0 && exponent == 0 && mantissa == 0))
    {
        return kNaN;
    }
    auto const bias = static_cast<int>(topExponent / 2) + (format.special == kNEGATIVE_ZERO ? 1 : 0);
    auto const significand = exponent == 0 ? 2 * mantissa : topMantissa + 1 + mantissa;
    return sign * std::ldexp(static_cast<float>(significand), static_cast<int>(exponent) - bias - format.mantissaBits);
}

//! The bits of an element that is at most 16 wide.
unsigned int codeAt(std::byte const* elements, std::size_t index, std::size_t bits)
{
    auto const* const first = elements + index * bits / 8;
    auto const shift = index * bits % 8;
    auto code = std::to_integer<unsigned int>(first[0]);
    if (shift + bits > 8)
    {
        code |= std::to_integer<unsigned int>(first[1]) << 8;
    }
    return (code >> shift) & ((1U << bits) - 1);
}

template <typename T>
void writeAs(std::ostream& stream, std::byte const* elements, std::size_t index)
{
    T value{};
    std::memcpy(&value, elements + index * sizeof(T), sizeof(T));
    stream << value;
}

} // namespace

void writeElement(std::ostream& stream, DataType type, std::byte const* elements, std::size_t index)
{
    using enum FloatFormat::Special;
    auto const bits = common::getDTypeSizeInBits(type);
    auto const code = [=] { return codeAt(elements, index, bits); };
    auto const writeFloat = [&](FloatFormat format) { stream << decode(code(), format); };
    switch (type)
    {
    case DataType::kBOOL:
        stream << (code() != 0 ? 1 : 0);
        return;
    case DataType::kUINT8:
    case DataType::kUINT16:
        stream << code();
        return;
    case DataType::kINT4:
    case DataType::kINT8:
    case DataType::kINT16:
    {
        auto const signBit = 1U << (bits - 1);
        stream << static_cast<int>(code() ^ signBit) - static_cast<int>(signBit);
        return;
    }
    case DataType::kE8M0:
    {
        constexpr int kBias = 127;
        stream << (code() == UINT8_MAX ? kNaN : std::ldexp(1.0F, static_cast<int>(code()) - kBias));
        return;
    }
    case DataType::kHALF:
        return writeFloat({5, 10, kIEEE});
    case DataType::kBF16:
        return writeFloat({8, 7, kIEEE});
    case DataType::kFP8:
        return writeFloat({4, 3, kALL_ONES});
    case DataType::kFP8_E5M2:
        return writeFloat({5, 2, kIEEE});
    case DataType::kFP8_E4M3FNUZ:
        return writeFloat({4, 3, kNEGATIVE_ZERO});
    case DataType::kFP8_E5M2FNUZ:
        return writeFloat({5, 2, kNEGATIVE_ZERO});
    case DataType::kFP6_E2M3:
        return writeFloat({2, 3, kNONE});
    case DataType::kFP6_E3M2:
        return writeFloat({3, 2, kNONE});
    case DataType::kFP4:
        return writeFloat({2, 1, kNONE});
    case DataType::kINT32:
        return writeAs<std::int32_t>(stream, elements, index);
    case DataType::kUINT32:
        return writeAs<std::uint32_t>(stream, elements, index);
    case DataType::kINT64:
        return writeAs<std::int64_t>(stream, elements, index);
    case DataType::kUINT64:
        return writeAs<std::uint64_t>(stream, elements, index);
    case DataType::kFLOAT:
        return writeAs<float>(stream, elements, index);
    case DataType::kDOUBLE:
        return writeAs<double>(stream, elements, index);
    case DataType::kLONG_DOUBLE:
        return writeAs<long double>(stream, elements, index);
    case DataType::kCOMPLEX64:
        return writeAs<std::complex<float>>(stream, elements, index);
    case DataType::kCOMPLEX128:
        return writeAs<std::complex<double>>(stream, elements, index);
    case DataType::kCOMPLEX_LONG_DOUBLE:
        return writeAs<std::complex<long double>>(stream, elements, index);
    }
}

} // namespace tensorhold
