#pragma once

// DataType and Dims for a source that has TensorRT's headers too. Do not include this: detail/core/besideTensorRt.h
// does.
//
// The library is compiled with the plain enum and struct. These classes have the same names, so they mangle alike, and
// the same layout and trivial copies, so they are passed alike. That is how one library serves both kinds of source.

#include <NvInferRuntime.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <type_traits>

namespace tensorhold
{

class BufferDataType;

using DataTypeEnum = nvinfer1::DataType;

//! Stands in for the enum of core/dataType.h. Its constants are values of TensorRT's enum.
struct DataType
{
    static constexpr DataTypeEnum kFLOAT{0};
    static constexpr DataTypeEnum kHALF{1};
    static constexpr DataTypeEnum kINT8{2};
    static constexpr DataTypeEnum kINT32{3};
    static constexpr DataTypeEnum kBOOL{4};
    static constexpr DataTypeEnum kUINT8{5};
    static constexpr DataTypeEnum kFP8{6};
    static constexpr DataTypeEnum kBF16{7};
    static constexpr DataTypeEnum kINT64{8};
    static constexpr DataTypeEnum kINT4{9};
    static constexpr DataTypeEnum kFP4{10};
    static constexpr DataTypeEnum kE8M0{11};
    static constexpr DataTypeEnum kDOUBLE{64};
    static constexpr DataTypeEnum kINT16{65};
    static constexpr DataTypeEnum kUINT16{66};
    static constexpr DataTypeEnum kUINT32{67};
    static constexpr DataTypeEnum kUINT64{68};
    static constexpr DataTypeEnum kFP8_E5M2{69};
    static constexpr DataTypeEnum kFP8_E4M3FNUZ{70};
    static constexpr DataTypeEnum kFP8_E5M2FNUZ{71};
    static constexpr DataTypeEnum kFP6_E2M3{72};
    static constexpr DataTypeEnum kFP6_E3M2{73};
    static constexpr DataTypeEnum kCOMPLEX64{74};
    static constexpr DataTypeEnum kCOMPLEX128{75};
    static constexpr DataTypeEnum kLONG_DOUBLE{76};
    static constexpr DataTypeEnum kCOMPLEX_LONG_DOUBLE{77};

    DataType() = default;

    constexpr __host__ __device__ DataType(DataTypeEnum type) noexcept
        : value{type}
    {
    }

    //! From a BufferDataType, which would otherwise take two conversions.
    template <std::same_as<BufferDataType> Source>
    constexpr DataType(Source const& source) noexcept
        : value{source}
    {
    }

    template <std::integral Number>
    __host__ __device__ constexpr explicit DataType(Number number) noexcept
        : value{static_cast<DataTypeEnum>(number)}
    {
    }

    //! Comparisons and `switch` work through this.
    __host__ __device__ constexpr operator DataTypeEnum() const noexcept
    {
        return value;
    }

    template <std::integral Number>
    __host__ __device__ constexpr explicit operator Number() const noexcept
    {
        return static_cast<Number>(value);
    }

    DataTypeEnum value; //!< Public, so that a DataType can be a template argument.
};

//! Stands in for the struct of core/shape.h, and takes the same lists in braces.
struct Dims : nvinfer1::Dims
{
    Dims() = default;

    constexpr __host__ __device__ Dims(nvinfer1::Dims const& other) noexcept
        : nvinfer1::Dims{other}
    {
    }

    constexpr __host__ __device__ Dims(std::int32_t rank, std::int64_t const (&extents)[MAX_DIMS]) noexcept
        : nvinfer1::Dims{rank, {}}
    {
        for (int axis = 0; axis < MAX_DIMS; ++axis)
        {
            d[axis] = extents[axis];
        }
    }

    template <std::integral... Extents>
    __host__ __device__ constexpr explicit(sizeof...(Extents) == 0) Dims(std::int32_t rank, Extents... extents) noexcept
        : nvinfer1::Dims{rank, {static_cast<std::int64_t>(extents)...}}
    {
    }
};

static_assert(std::is_trivial_v<DataType> && sizeof(DataType) == sizeof(std::int32_t));
static_assert(std::is_trivial_v<Dims> && sizeof(Dims) == 9 * sizeof(std::int64_t));

} // namespace tensorhold

template <>
struct std::hash<tensorhold::DataType> : std::hash<tensorhold::DataTypeEnum>
{
};
