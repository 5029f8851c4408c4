#pragma once

#include "tensorhold/detail/core/besideTensorRt.h"
#include "tensorhold/detail/core/export.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace tensorhold
{

#ifndef TENSORHOLD_BESIDE_TENSORRT
//! An element type. Values below 64 are TensorRT's; the rest complete the sets of safetensors and NumPy.
enum class DataType : std::int32_t
{
    kFLOAT = 0,
    kHALF = 1,
    kINT8 = 2,
    kINT32 = 3,
    kBOOL = 4,
    kUINT8 = 5,
    kFP8 = 6, //!< E4M3.
    kBF16 = 7,
    kINT64 = 8,
    kINT4 = 9,
    kFP4 = 10, //!< E2M1.
    kE8M0 = 11,

    kDOUBLE = 64,
    kINT16 = 65,
    kUINT16 = 66,
    kUINT32 = 67,
    kUINT64 = 68,
    kFP8_E5M2 = 69,
    kFP8_E4M3FNUZ = 70,
    kFP8_E5M2FNUZ = 71,
    kFP6_E2M3 = 72,
    kFP6_E3M2 = 73,
    kCOMPLEX64 = 74,
    kCOMPLEX128 = 75,
    kLONG_DOUBLE = 76, //!< The host's `long double`, which is NumPy's float128.
    kCOMPLEX_LONG_DOUBLE = 77
};

//! What `getDataType` returns. Beside TensorRT's headers DataType is a class, and this is `nvinfer1::DataType`.
using DataTypeEnum = DataType;
#endif

//! The size of an element type, and its names here and in file formats.
struct DataTypeInfo
{
    DataType type;
    std::size_t bits;
    char const* name;            //!< What IBuffer::getDataTypeName gives.
    char const* shortName;       //!< What common::getDtypeString gives.
    char const* safetensorsName; //!< Null if the format lacks the type.
    char const* numpyCode;       //!< A `descr` without its byte order. Null if NumPy lacks the type.
};

//! Every element type, in the order of the enum.
inline constexpr std::array<DataTypeInfo, 26> kDataTypes{{
    {DataType::kFLOAT, 32, "float", "fp32", "F32", "f4"},
    {DataType::kHALF, 16, "half", "fp16", "F16", "f2"},
    {DataType::kINT8, 8, "int8", "int8", "I8", "i1"},
    {DataType::kINT32, 32, "int32", "int32", "I32", "i4"},
    {DataType::kBOOL, 8, "bool", "bool", "BOOL", "b1"},
    {DataType::kUINT8, 8, "uint8", "uint8", "U8", "u1"},
    {DataType::kFP8, 8, "fp8", "fp8", "F8_E4M3", nullptr},
    {DataType::kBF16, 16, "bfloat16", "bf16", "BF16", nullptr},
    {DataType::kINT64, 64, "int64", "int64", "I64", "i8"},
    {DataType::kINT4, 4, "int4", "int4", nullptr, nullptr},
    {DataType::kFP4, 4, "fp4", "fp4", "F4", nullptr},
    {DataType::kE8M0, 8, "e8m0", "e8m0", "F8_E8M0", nullptr},
    {DataType::kDOUBLE, 64, "double", "fp64", "F64", "f8"},
    {DataType::kINT16, 16, "int16", "int16", "I16", "i2"},
    {DataType::kUINT16, 16, "uint16", "uint16", "U16", "u2"},
    {DataType::kUINT32, 32, "uint32", "uint32", "U32", "u4"},
    {DataType::kUINT64, 64, "uint64", "uint64", "U64", "u8"},
    {DataType::kFP8_E5M2, 8, "fp8_e5m2", "fp8_e5m2", "F8_E5M2", nullptr},
    {DataType::kFP8_E4M3FNUZ, 8, "fp8_e4m3fnuz", "fp8_e4m3fnuz", "F8_E4M3FNUZ", nullptr},
    {DataType::kFP8_E5M2FNUZ, 8, "fp8_e5m2fnuz", "fp8_e5m2fnuz", "F8_E5M2FNUZ", nullptr},
    {DataType::kFP6_E2M3, 6, "fp6_e2m3", "fp6_e2m3", "F6_E2M3", nullptr},
    {DataType::kFP6_E3M2, 6, "fp6_e3m2", "fp6_e3m2", "F6_E3M2", nullptr},
    {DataType::kCOMPLEX64, 64, "complex64", "complex64", "C64", "c8"},
    {DataType::kCOMPLEX128, 128, "complex128", "complex128", nullptr, "c16"},
    {DataType::kLONG_DOUBLE, 128, "longdouble", "longdouble", nullptr, "f16"},
    {DataType::kCOMPLEX_LONG_DOUBLE, 256, "clongdouble", "clongdouble", nullptr, "c32"},
}};

namespace detail
{
[[noreturn]] TENSORHOLD_API void failUnknownDataType(DataType type);
[[noreturn]] TENSORHOLD_API void failPackedDataType(DataType type);
} // namespace detail

//! The row of kDataTypes. Throws Error for a value that is no enumerator.
[[nodiscard]] constexpr DataTypeInfo const& getDataTypeInfo(DataType type)
{
    constexpr auto kFirstAdded = static_cast<std::size_t>(DataType::kDOUBLE);
    constexpr auto kGap = kFirstAdded - static_cast<std::size_t>(DataType::kE8M0) - 1;
    auto const value = static_cast<std::size_t>(type);
    auto const row = value < kFirstAdded ? value : value - kGap;
    if (row >= kDataTypes.size() || kDataTypes[row].type != type)
    {
        detail::failUnknownDataType(type);
    }
    return kDataTypes[row];
}

namespace common
{

//! Bits per element, also for a type narrower than a byte.
[[nodiscard]] constexpr std::size_t getDTypeSizeInBits(DataType type)
{
    return getDataTypeInfo(type).bits;
}

//! Bytes per element. Throws Error for a type narrower than a byte.
[[nodiscard]] constexpr std::size_t getDTypeSize(DataType type)
{
    auto const bits = getDTypeSizeInBits(type);
    if (bits < 8)
    {
        detail::failPackedDataType(type);
    }
    return bits / 8;
}

//! The short name of the type, such as "fp16".
[[nodiscard]] inline std::string getDtypeString(DataType type)
{
    return getDataTypeInfo(type).shortName;
}

} // namespace common

//! A DataType with flags that say "unsigned" and "pointer to".
class BufferDataType
{
public:
    static constexpr DataTypeEnum kTrtPointerType = DataType::kINT64;

    constexpr BufferDataType(DataType type, bool isUnsigned = false, bool isPointer = false) noexcept
        : mType{type}
        , mUnsigned{isUnsigned}
        , mPointer{isPointer}
    {
    }

#ifdef TENSORHOLD_BESIDE_TENSORRT
    constexpr BufferDataType(DataTypeEnum type, bool isUnsigned = false, bool isPointer = false) noexcept
        : BufferDataType{DataType{type}, isUnsigned, isPointer}
    {
    }
#endif

    //! The type that a buffer of such elements reports.
    constexpr operator DataTypeEnum() const noexcept
    {
        return mPointer ? kTrtPointerType : mType;
    }

    //! For a pointer, the type that it points to.
    [[nodiscard]] constexpr DataTypeEnum getDataType() const noexcept
    {
        return mType;
    }

    [[nodiscard]] constexpr bool isPointer() const noexcept
    {
        return mPointer;
    }

    [[nodiscard]] constexpr bool isUnsigned() const noexcept
    {
        return mUnsigned || mType == DataType::kBOOL || mType == DataType::kUINT8 || mType == DataType::kUINT16
            || mType == DataType::kUINT32 || mType == DataType::kUINT64;
    }

    [[nodiscard]] constexpr std::size_t getSize() const
    {
        return common::getDTypeSize(*this);
    }

    [[nodiscard]] constexpr std::size_t getSizeInBits() const
    {
        return common::getDTypeSizeInBits(*this);
    }

private:
    DataTypeEnum mType;
    bool mUnsigned;
    bool mPointer;
};

} // namespace tensorhold
