#pragma once

#include "tensorhold/core/dataType.h"

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

// CUDA's headers for these are slow to compile, so only code that handles such values includes them.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8_e8m0;

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tensorhold
{

//! From a DataType to C++: `type`, `name` and `size` in bytes. No members where C++ has no counterpart.
template <DataTypeEnum kType, bool kIsUnsigned = false, bool kIsPointer = false>
struct DataTypeTraits
{
};

//! From C++ to a DataType: `value`. No member for an unmapped type. Specialise it for types of your own.
template <typename T, bool = false>
struct TRTDataType
{
};

namespace detail
{

template <typename T, DataTypeEnum kType,
    typename = std::make_index_sequence<std::char_traits<char>::length(getDataTypeInfo(kType).name)>>
struct TraitsFromTable;

template <typename T, DataTypeEnum kType, std::size_t... kLetters>
struct TraitsFromTable<T, kType, std::index_sequence<kLetters...>>
{
    using type = T;
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    static constexpr char name[] = {getDataTypeInfo(kType).name[kLetters]..., '\0'};
    static constexpr std::size_t size = common::getDTypeSize(kType);
};

//! Pointers to `void` and to unmapped types point to bytes.
template <typename T>
constexpr BufferDataType pointerTo() noexcept
{
    if constexpr (requires { TRTDataType<T>::value; })
    {
        BufferDataType const pointee{TRTDataType<T>::value};
        return {pointee.getDataType(), pointee.isUnsigned(), true};
    }
    else
    {
        return {DataType::kUINT8, true, true};
    }
}

} // namespace detail

// Each line maps both ways. The last argument is what TRTDataType gives.
#define TENSORHOLD_MAP_TYPE(T, kType, ...)                                                                          \
    template <bool kIsUnsigned>                                                                                     \
    requires(!kIsUnsigned                                                                                           \
        || BufferDataType{DataType::kType}.isUnsigned()) struct DataTypeTraits<DataType::kType, kIsUnsigned, false> \
        : detail::TraitsFromTable<T, DataType::kType>                                                               \
    {                                                                                                               \
    };                                                                                                              \
    template <>                                                                                                     \
    struct TRTDataType<T>                                                                                           \
    {                                                                                                               \
        static constexpr auto value = __VA_ARGS__;                                                                  \
    }
#define TENSORHOLD_MAP_PLAIN_TYPE(T, kType) TENSORHOLD_MAP_TYPE(T, kType, DataType::kType)

TENSORHOLD_MAP_PLAIN_TYPE(float, kFLOAT);
TENSORHOLD_MAP_PLAIN_TYPE(__half, kHALF);
TENSORHOLD_MAP_PLAIN_TYPE(std::int8_t, kINT8);
TENSORHOLD_MAP_PLAIN_TYPE(std::int32_t, kINT32);
TENSORHOLD_MAP_PLAIN_TYPE(bool, kBOOL);
TENSORHOLD_MAP_PLAIN_TYPE(std::uint8_t, kUINT8);
TENSORHOLD_MAP_PLAIN_TYPE(__nv_fp8_e4m3, kFP8);
TENSORHOLD_MAP_PLAIN_TYPE(__nv_bfloat16, kBF16);
TENSORHOLD_MAP_PLAIN_TYPE(std::int64_t, kINT64);
TENSORHOLD_MAP_PLAIN_TYPE(__nv_fp8_e8m0, kE8M0);
TENSORHOLD_MAP_PLAIN_TYPE(double, kDOUBLE);
TENSORHOLD_MAP_PLAIN_TYPE(std::int16_t, kINT16);
TENSORHOLD_MAP_PLAIN_TYPE(std::uint16_t, kUINT16);
TENSORHOLD_MAP_PLAIN_TYPE(__nv_fp8_e5m2, kFP8_E5M2);
TENSORHOLD_MAP_PLAIN_TYPE(std::complex<float>, kCOMPLEX64);
TENSORHOLD_MAP_PLAIN_TYPE(std::complex<double>, kCOMPLEX128);
TENSORHOLD_MAP_PLAIN_TYPE(long double, kLONG_DOUBLE);
TENSORHOLD_MAP_PLAIN_TYPE(std::complex<long double>, kCOMPLEX_LONG_DOUBLE);
// TensorRT has no wide unsigned types, so code written for it keeps them in signed buffers.
TENSORHOLD_MAP_TYPE(std::uint32_t, kUINT32, BufferDataType{DataType::kINT32, true});
TENSORHOLD_MAP_TYPE(std::uint64_t, kUINT64, BufferDataType{DataType::kINT64, true});

#undef TENSORHOLD_MAP_PLAIN_TYPE
#undef TENSORHOLD_MAP_TYPE

template <>
struct DataTypeTraits<DataType::kINT32, true> : DataTypeTraits<DataType::kUINT32>
{
};

template <>
struct DataTypeTraits<DataType::kINT64, true> : DataTypeTraits<DataType::kUINT64>
{
};

template <DataTypeEnum kType, bool kIsUnsigned>
requires requires
{
    typename DataTypeTraits<kType, kIsUnsigned>::type;
}

struct DataTypeTraits<kType, kIsUnsigned, true>
{
    using type = typename DataTypeTraits<kType, kIsUnsigned>::type*;
    static constexpr char name[] = "*"; // NOLINT(modernize-avoid-c-arrays)
    static constexpr std::size_t size = sizeof(void*);
};

template <typename T>
struct TRTDataType<T*>
{
    static constexpr BufferDataType value = detail::pointerTo<std::remove_cv_t<T>>();
};

template <>
struct TRTDataType<void*>
{
    static constexpr DataTypeEnum value = BufferDataType::kTrtPointerType;
};

} // namespace tensorhold
