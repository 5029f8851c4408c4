//! The views of ITensor that take an index for each of several axes.

#include "core/fail.h"
#include "tensor/recycled.h"
#include "tensorhold/tensor/tensorView.h"

#include <algorithm>
#include <memory>

namespace tensorhold
{
namespace
{

//! The parent's shape, once each index is known to lie on its axis.
Shape const& checkIndex(char const* operation, ViewParent<ITensor> const& tensor, Shape const& index, bool endsInRun)
{
    auto const& shape = tensor.get(operation).getShape();
    detail::checkVolume(operation, shape);
    if (index.nbDims < 0 || index.nbDims > shape.nbDims)
    {
        fail("{}: {} indices do not suit shape {}, which takes 0 to {}", operation, index.nbDims,
            ITensor::toString(shape), shape.nbDims);
    }
    for (std::int32_t axis = 0; axis < index.nbDims; ++axis)
    {
        // A run may start at the end of its axis, if it is empty.
        auto const last = endsInRun && axis == index.nbDims - 1 ? shape.d[axis] : shape.d[axis] - 1;
        if (index.d[axis] < 0 || index.d[axis] > last)
        {
            fail("{}: index {} is outside axis {} of shape {}", operation, ITensor::toString(index), axis,
                ITensor::toString(shape));
        }
    }
    return shape;
}

//! Appends the axes of `shape` from `first` on.
Shape appendAxes(Shape result, Shape const& shape, std::int32_t first)
{
    std::copy(shape.d + first, shape.d + shape.nbDims, result.d + result.nbDims);
    result.nbDims += shape.nbDims - first;
    return result;
}

ITensor::UniquePtr makeView(ViewParent<ITensor>&& tensor, Shape const& shape, Shape const& index, Shape const& result)
{
    // The offset can overflow only in a shape with a later extent of 0, and multiplying by that makes it 0 anyway.
    std::size_t offset = 0;
    for (std::int32_t axis = 0; axis < shape.nbDims; ++axis)
    {
        offset *= static_cast<std::size_t>(shape.d[axis]);
        offset += axis < index.nbDims ? static_cast<std::size_t>(index.d[axis]) : 0;
    }
    return std::make_unique<Recycled<TensorView>>(std::move(tensor), offset, 0, result);
}

//! How long a run from `index` can be.
std::int64_t getLongestRun(Shape const& shape, Shape const& index)
{
    if (index.nbDims == 0)
    {
        return shape.nbDims == 0 ? 0 : 1;
    }
    return shape.d[index.nbDims - 1] - index.d[index.nbDims - 1];
}

} // namespace

ITensor::UniquePtr ITensor::slice(ViewParent<ITensor>&& tensor, Shape const& index, DimType64 size)
{
    auto const& shape = checkIndex("ITensor::slice", tensor, index, true);
    if (auto const longest = getLongestRun(shape, index); size < 0 || size > longest)
    {
        fail("ITensor::slice: a run of {} from index {} does not fit in shape {}, which allows 0 to {}", size,
            toString(index), toString(shape), longest);
    }
    if (shape.nbDims - index.nbDims == Shape::MAX_DIMS)
    {
        fail("ITensor::slice: an empty index adds an axis, but shape {} already has {}", toString(shape),
            Shape::MAX_DIMS);
    }
    return makeView(std::move(tensor), shape, index, appendAxes(Shape{1, {size}}, shape, index.nbDims));
}

ITensor::UniquePtr ITensor::slice(ViewParent<ITensor>&& tensor, Shape const& index)
{
    auto const& shape = checkIndex("ITensor::slice", tensor, index, true);
    return slice(std::move(tensor), index, index.nbDims == 0 ? 0 : getLongestRun(shape, index));
}

ITensor::UniquePtr ITensor::at(ViewParent<ITensor>&& tensor, Shape const& index)
{
    auto const& shape = checkIndex("ITensor::at", tensor, index, false);
    if (shape.nbDims == 0)
    {
        fail("ITensor::at: a tensor of shape () has no elements");
    }
    auto const result = index.nbDims == shape.nbDims ? Shape{1, {1}} : appendAxes(Shape{}, shape, index.nbDims);
    return makeView(std::move(tensor), shape, index, result);
}

} // namespace tensorhold
