#pragma once

#include "copy/hostDevice.h"
#include "tensorhold/core/dataType.h"

#include <cstdint>
#include <type_traits>

#ifdef __CUDA_ARCH__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

// The conversion of one element, for the host and for kernels. As in PyTorch, every floating type goes through float,
// so a double is rounded twice. Every NaN becomes the one with all bits set but the sign, so that all paths agree.

namespace tensorhold::element
{

inline constexpr std::uint32_t kFloatInfinity = 0x7F800000;
inline constexpr std::uint32_t kFloatNan = 0x7FFFFFFF;

template <typename To, typename From>
TENSORHOLD_HOST_DEVICE To bitCast(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(&to, &from, sizeof(to));
    return to;
}

//! `condition ? first : second`. With that operator GCC moves floating-point work into a branch, and cannot vectorise.
template <typename Bits>
TENSORHOLD_HOST_DEVICE Bits pick(bool condition, Bits first, Bits second)
{
    return second ^ ((first ^ second) & (Bits{0} - condition));
}

//! For values below 2^31. Vector units compare signed integers faster than unsigned ones.
TENSORHOLD_HOST_DEVICE bool isBelow(std::uint32_t left, std::uint32_t right)
{
    return static_cast<std::int32_t>(left) < static_cast<std::int32_t>(right);
}

TENSORHOLD_HOST_DEVICE bool isNan(float value)
{
    return isBelow(kFloatInfinity, bitCast<std::uint32_t>(value) & kFloatNan);
}

//! A float narrower than 32 bits and with fewer exponent bits, rounded to nearest even. Without infinity, the top
//! exponent holds numbers too, and overflow gives NaN. Free of branches, so that compilers vectorise it.
template <typename TBits, int kExponentBits, int kMantissaBits, bool kHasInfinity>
struct NarrowFloat
{
    using Bits = TBits;
    using Value = float;

    static constexpr int kSignShift = 31 - kExponentBits - kMantissaBits;
    static constexpr int kDropped = 23 - kMantissaBits;
    static constexpr std::uint32_t kNan = (1U << (kExponentBits + kMantissaBits)) - 1;
    static constexpr std::uint32_t kOverflow = kHasInfinity ? kNan >> kMantissaBits << kMantissaBits : kNan;
    //! From this type's exponent to a float's, in place.
    static constexpr std::uint32_t kRebias = (128U - (1U << (kExponentBits - 1))) << 23;
    static constexpr std::uint32_t kLeastNormal = kRebias + (1U << 23);
    //! The float whose last place is this type's least subnormal.
    static constexpr std::uint32_t kSubnormalUnit = kLeastNormal + (kDropped << 23);

    TENSORHOLD_HOST_DEVICE static float decode(Bits bits)
    {
        std::uint32_t const magnitude = bits & kNan;
        auto const subnormal = bitCast<float>(kSubnormalUnit + magnitude) - bitCast<float>(kSubnormalUnit);
        auto const normal = (magnitude << kDropped) + kRebias;
        auto const finite = pick(isBelow(magnitude, 1U << kMantissaBits), bitCast<std::uint32_t>(subnormal), normal);
        auto const special = kHasInfinity && magnitude == kOverflow ? kFloatInfinity : kFloatNan;
        auto const result = pick(isBelow(magnitude, kOverflow), finite, special);
        return bitCast<float>(result | ((bits & (kNan + 1)) << kSignShift));
    }

    TENSORHOLD_HOST_DEVICE static Bits encode(float value)
    {
        auto const bits = bitCast<std::uint32_t>(value);
        auto const magnitude = bits & kFloatNan;
        auto const subnormal = bitCast<float>(magnitude) + bitCast<float>(kSubnormalUnit);
        auto const normal
            = (magnitude - kRebias + (1U << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1)) >> kDropped;
        auto result
            = pick(isBelow(magnitude, kLeastNormal), bitCast<std::uint32_t>(subnormal) - kSubnormalUnit, normal);
        result = (result < kOverflow ? result : kOverflow) | ((bits >> kSignShift) & (kNan + 1));
        return static_cast<Bits>(pick(isNan(value), kNan, result));
    }
};

using E4m3 = NarrowFloat<std::uint8_t, 4, 3, false>;
using E5m2 = NarrowFloat<std::uint8_t, 5, 2, true>;

struct Half : NarrowFloat<std::uint16_t, 5, 10, true>
{
#ifdef __CUDA_ARCH__
    __device__ static float decode(Bits bits)
    {
        return __half2float(__ushort_as_half(bits));
    }

    static __device__ Bits encode(float value)
    {
        return __half_as_ushort(__float2half_rn(value));
    }
#endif
};

struct BFloat16
{
    using Bits = std::uint16_t;
    using Value = float;

    TENSORHOLD_HOST_DEVICE static float decode(Bits bits)
    {
        return bitCast<float>(std::uint32_t{bits} << 16);
    }

    TENSORHOLD_HOST_DEVICE static Bits encode(float value)
    {
#ifdef __CUDA_ARCH__
        return __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
        auto const bits = bitCast<std::uint32_t>(value);
        auto const rounded = bits + 0x7FFF + ((bits >> 16) & 1);
        return static_cast<Bits>((isNan(value) ? kFloatNan : rounded) >> 16);
#endif
    }
};

template <typename TBits, typename Native>
struct WideFloat
{
    using Bits = TBits;
    using Value = float;

    TENSORHOLD_HOST_DEVICE static float decode(Bits bits)
    {
        return static_cast<float>(bitCast<Native>(bits));
    }

    TENSORHOLD_HOST_DEVICE static Bits encode(float value)
    {
        auto const bits = bitCast<Bits>(static_cast<Native>(value));
        return pick(isNan(value), ~Bits{0} >> 1, bits);
    }
};

using Float = WideFloat<std::uint32_t, float>;
using Double = WideFloat<std::uint64_t, double>;

//! Narrowing keeps the low bits.
template <typename TBits>
struct Integer
{
    using Bits = TBits;
    using Value = std::int64_t;

    TENSORHOLD_HOST_DEVICE static Value decode(Bits bits)
    {
        return static_cast<Value>(bits);
    }

    TENSORHOLD_HOST_DEVICE static Bits encode(Value value)
    {
        return static_cast<Bits>(value);
    }
};

//! Calls `visit` with the codec of `type` among those whose Value is `Value`. False if there is none.
template <typename Value, typename Visit>
TENSORHOLD_HOST_DEVICE bool withCodec(DataType type, Visit const& visit)
{
    // clang-format off
    if constexpr (std::is_same_v<Value, float>)
    {
        switch (type)
        {
        case DataType::kDOUBLE: visit(Double{}); return true;
        case DataType::kFLOAT: visit(Float{}); return true;
        case DataType::kHALF: visit(Half{}); return true;
        case DataType::kBF16: visit(BFloat16{}); return true;
        case DataType::kFP8: visit(E4m3{}); return true;
        case DataType::kFP8_E5M2: visit(E5m2{}); return true;
        default: return false;
        }
    }
    else
    {
        switch (type)
        {
        case DataType::kINT8: visit(Integer<std::int8_t>{}); return true;
        case DataType::kUINT8: visit(Integer<std::uint8_t>{}); return true;
        case DataType::kINT16: visit(Integer<std::int16_t>{}); return true;
        case DataType::kUINT16: visit(Integer<std::uint16_t>{}); return true;
        case DataType::kINT32: visit(Integer<std::int32_t>{}); return true;
        case DataType::kUINT32: visit(Integer<std::uint32_t>{}); return true;
        case DataType::kINT64: visit(Integer<std::int64_t>{}); return true;
        case DataType::kUINT64: visit(Integer<std::uint64_t>{}); return true;
        default: return false;
        }
    }
    // clang-format on
}

template <typename Value>
TENSORHOLD_HOST_DEVICE bool hasCodec(DataType type)
{
    return withCodec<Value>(type, [](auto /*codec*/) {});
}

} // namespace tensorhold::element
