#include "tensorhold/tensor/iTensor.h"

#include "core/fail.h"
#include "core/shapeText.h"
#include "tensor/extentProduct.h"
#include "tensor/refLayout.h"

#include <algorithm>
#include <limits>

namespace tensorhold
{
namespace
{

constexpr auto kMaxVolume = std::numeric_limits<std::int64_t>::max();

//! The rank must be valid.
std::int64_t multiplyExtents(char const* operation, Shape const& shape)
{
    std::int64_t product = shape.nbDims == 0 ? 0 : 1;
    bool overflows = false;
    for (std::int32_t axis = 0; axis < shape.nbDims; ++axis)
    {
        if (shape.d[axis] == 0)
        {
            return 0;
        }
        overflows |= __builtin_mul_overflow(product, shape.d[axis], &product);
    }
    if (overflows)
    {
        fail("{}: the volume of shape {} overflows the limit of {}", operation, formatShape(shape), kMaxVolume);
    }
    return product;
}

void checkExtents(char const* operation, Shape const& shape)
{
    checkRank(operation, shape);
    for (std::int32_t axis = 0; axis < shape.nbDims; ++axis)
    {
        if (shape.d[axis] < 0)
        {
            fail("{}: axis {} of shape {} is negative", operation, axis, formatShape(shape));
        }
    }
}

[[gnu::cold, gnu::noinline]] std::size_t checkUnusualVolume(char const* operation, Shape const& shape)
{
    checkExtents(operation, shape);
    return static_cast<std::size_t>(multiplyExtents(operation, shape));
}

} // namespace

std::size_t detail::checkVolume(char const* operation, Shape const& shape)
{
    auto const product = multiplyQuickly(shape);
    return product.isSound ? product.volume : checkUnusualVolume(operation, shape);
}

std::size_t detail::checkVolume(char const* operation, Shape const& shape, std::size_t capacity)
{
    auto const volume = checkVolume(operation, shape);
    if (volume > capacity)
    {
        fail("{}: the {} elements of shape {} do not fit in a capacity of {}", operation, volume, formatShape(shape),
            capacity);
    }
    return volume;
}

void ITensor::resize(std::size_t size)
{
    if (size != getSize())
    {
        reshape(makeShape({castSize(size)}));
    }
}

ITensor::DimType64 ITensor::getExtent(SizeType32 axis) const
{
    auto const& shape = getShape();
    checkRank("ITensor::getDimension", shape);
    if (axis < -shape.nbDims || axis >= shape.nbDims)
    {
        fail("ITensor::getDimension: shape {} has no axis {}", toString(shape), axis);
    }
    return shape.d[axis < 0 ? shape.nbDims + axis : axis];
}

void ITensor::failTooManyExtents(std::size_t count)
{
    fail("ITensor::makeShape: {} extents are more than the limit of {}", count, Shape::MAX_DIMS);
}

std::int64_t ITensor::volume(Shape const& shape)
{
    if (shape.nbDims < 0)
    {
        return -1;
    }
    checkRank("ITensor::volume", shape);
    return multiplyExtents("ITensor::volume", shape);
}

std::size_t ITensor::volumeNonNegative(Shape const& shape)
{
    return detail::checkVolume("ITensor::volumeNonNegative", shape);
}

Shape ITensor::strides(Shape const& shape)
{
    checkExtents("ITensor::strides", shape);
    Shape result{shape.nbDims, {}};
    std::int64_t stride = 1;
    for (auto axis = shape.nbDims - 1; axis >= 0; --axis)
    {
        result.d[axis] = stride;
        if (axis != 0 && __builtin_mul_overflow(stride, shape.d[axis], &stride))
        {
            fail("ITensor::strides: the stride of axis {} of shape {} overflows the limit of {}", axis - 1,
                toString(shape), kMaxVolume);
        }
    }
    return result;
}

std::string ITensor::toString(Shape const& shape)
{
    return formatShape(shape);
}

Shape ITensor::squeeze(Shape const& shape, SizeType32 dim)
{
    checkRank("ITensor::squeeze", shape);
    if (dim < 0 || dim >= shape.nbDims)
    {
        fail("ITensor::squeeze: Invalid dim {}: shape {} has {} axes", dim, toString(shape), shape.nbDims);
    }
    if (shape.d[dim] != 1)
    {
        fail("ITensor::squeeze: axis {} of shape {} has extent {}, not 1", dim, toString(shape), shape.d[dim]);
    }
    Shape result{shape.nbDims - 1, {}};
    std::copy(shape.d, shape.d + dim, result.d);
    std::copy(shape.d + dim + 1, shape.d + shape.nbDims, result.d + dim);
    return result;
}

Shape ITensor::unsqueeze(Shape const& shape, SizeType32 dim)
{
    checkRank("ITensor::unsqueeze", shape);
    if (dim < 0 || dim > shape.nbDims)
    {
        fail("ITensor::unsqueeze: Invalid dim {}: shape {} allows 0 to {}", dim, toString(shape), shape.nbDims);
    }
    if (shape.nbDims == Shape::MAX_DIMS)
    {
        fail("ITensor::unsqueeze: shape {} already has the limit of {} axes", toString(shape), Shape::MAX_DIMS);
    }
    Shape result{shape.nbDims + 1, {}};
    std::copy(shape.d, shape.d + dim, result.d);
    result.d[dim] = 1;
    std::copy(shape.d + dim, shape.d + shape.nbDims, result.d + dim + 1);
    return result;
}

ITensor::DimType64 ITensor::castSize(std::size_t size)
{
    if (size > static_cast<std::size_t>(kMaxVolume))
    {
        fail("ITensor: size {} is above the largest extent, {}", size, kMaxVolume);
    }
    return static_cast<DimType64>(size);
}

} // namespace tensorhold
