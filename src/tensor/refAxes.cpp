//! The views of a TensorRef that cut, reorder or repeat its axes.

#include "core/fail.h"
#include "core/shapeText.h"
#include "tensor/refLayout.h"
#include "tensorhold/core/stringUtils.h"

#include <algorithm>

namespace tensorhold
{
namespace
{

int findAxis(char const* operation, Shape const& shape, int axis)
{
    if (axis < -shape.nbDims || axis >= shape.nbDims)
    {
        fail("{}: axis {} is not among the {} of shape {}", operation, axis, shape.nbDims, formatShape(shape));
    }
    return axis < 0 ? axis + shape.nbDims : axis;
}

//! The address of an element that exists in a valid `ref`, so that its offset cannot overflow.
void* findElement(char const* operation, TensorRef const& ref, int axis, std::int64_t index)
{
    auto const& info = getDataTypeInfo(ref.type);
    auto const bits = index * ref.strides.d[axis] * static_cast<std::int64_t>(info.bits);
    if (bits % 8 != 0)
    {
        fail("{}: index {} of axis {}, whose stride is {}, starts inside a byte, since {} has {} bits", operation,
            index, axis, ref.strides.d[axis], info.name, info.bits);
    }
    return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(ref.data) + static_cast<std::uintptr_t>(bits / 8));
}

} // namespace

TensorRef TensorRef::narrow(int axis, std::int64_t start, std::int64_t length) const
{
    auto const* const operation = "TensorRef::narrow";
    auto const count = checkRef(operation, *this);
    axis = findAxis(operation, shape, axis);
    if (start < 0 || length < 0 || start > shape.d[axis] || length > shape.d[axis] - start)
    {
        fail("{}: {} indices from {} do not fit in axis {} of shape {}", operation, length, start, axis,
            formatShape(shape));
    }
    auto result = *this;
    result.data = count != 0 && length != 0 ? findElement(operation, *this, axis, start) : data;
    result.shape.d[axis] = length;
    return result;
}

TensorRef TensorRef::select(int axis, std::int64_t index) const
{
    auto const* const operation = "TensorRef::select";
    auto const count = checkRef(operation, *this);
    axis = findAxis(operation, shape, axis);
    if (index < 0 || index >= shape.d[axis])
    {
        fail("{}: index {} is outside axis {} of shape {}", operation, index, axis, formatShape(shape));
    }
    auto result = *this;
    result.data = count != 0 ? findElement(operation, *this, axis, index) : data;
    for (auto* const dims : {&result.shape, &result.strides})
    {
        std::copy(dims->d + axis + 1, dims->d + dims->nbDims, dims->d + axis);
        dims->d[--dims->nbDims] = 0;
    }
    return result;
}

TensorRef TensorRef::permute(std::span<int const> axes) const
{
    auto const* const operation = "TensorRef::permute";
    checkRef(operation, *this);
    auto result = *this;
    unsigned named = 0;
    for (int to = 0; to < shape.nbDims && std::ssize(axes) == shape.nbDims; ++to)
    {
        auto const from = findAxis(operation, shape, axes[to]);
        named |= 1U << from;
        result.shape.d[to] = shape.d[from];
        result.strides.d[to] = strides.d[from];
    }
    if (std::ssize(axes) != shape.nbDims || named != (1U << shape.nbDims) - 1)
    {
        fail("{}: {} does not name each of the {} axes of shape {} once", operation,
            common::arr2str(axes.data(), axes.size()), shape.nbDims, formatShape(shape));
    }
    return result;
}

TensorRef TensorRef::permute(std::initializer_list<int> axes) const
{
    return permute(std::span{axes.begin(), axes.size()});
}

TensorRef TensorRef::flip(int axis) const
{
    auto const* const operation = "TensorRef::flip";
    auto const count = checkRef(operation, *this);
    axis = findAxis(operation, shape, axis);
    auto result = *this;
    if (count != 0 && shape.d[axis] > 1)
    {
        result.data = findElement(operation, *this, axis, shape.d[axis] - 1);
        result.strides.d[axis] = -strides.d[axis];
    }
    return result;
}

TensorRef TensorRef::expand(Shape const& newShape) const
{
    auto const* const operation = "TensorRef::expand";
    checkRef(operation, *this);
    checkRank(operation, newShape);
    auto const added = newShape.nbDims - shape.nbDims;
    if (added < 0)
    {
        fail("{}: shape {} has fewer axes than {}", operation, formatShape(newShape), formatShape(shape));
    }
    TensorRef result{data, type, memory, device, newShape, {newShape.nbDims, {}}};
    for (int axis = 0; axis < shape.nbDims; ++axis)
    {
        if (shape.d[axis] == newShape.d[added + axis])
        {
            result.strides.d[added + axis] = strides.d[axis];
        }
        else if (shape.d[axis] != 1)
        {
            fail("{}: shape {} cannot become {}, since the extent of axis {} is not 1", operation, formatShape(shape),
                formatShape(newShape), axis);
        }
    }
    checkRef(operation, result);
    return result;
}

} // namespace tensorhold
