//! The views of a TensorRef that regroup its elements or its bytes.

#include "core/fail.h"
#include "core/shapeText.h"
#include "tensor/refLayout.h"

#include <limits>
#include <optional>

namespace tensorhold
{
namespace
{

//! `shape` with its -1 replaced. Nothing unless exactly one such shape has `count` elements.
std::optional<Shape> resolve(Shape shape, std::int64_t count)
{
    std::int64_t* open = nullptr;
    std::int64_t known = 1;
    bool isHuge = false;
    bool isEmpty = false;
    for (auto& extent : std::span{shape.d, static_cast<std::size_t>(shape.nbDims)})
    {
        if (extent == -1 && open == nullptr)
        {
            open = &extent;
            continue;
        }
        if (extent < 0)
        {
            return std::nullopt;
        }
        isEmpty |= extent == 0;
        isHuge |= __builtin_mul_overflow(known, extent, &known);
    }
    if (open == nullptr)
    {
        return (isEmpty ? count == 0 : !isHuge && known == count) ? std::optional{shape} : std::nullopt;
    }
    if (isEmpty || (count != 0 && (isHuge || count % known != 0)))
    {
        return std::nullopt;
    }
    *open = count != 0 ? count / known : 0;
    return shape;
}

//! Cuts the axes of `result` from evenly spaced runs of `source`, innermost first. False if one would span two runs.
//! Both have the same number of elements, which is not 0. No product exceeds twice the source's reach.
bool findStrides(TensorRef const& source, TensorRef& result)
{
    int next = source.shape.nbDims;
    std::int64_t left = 1;
    std::int64_t stride = 1;
    for (int axis = result.shape.nbDims - 1; axis >= 0; --axis)
    {
        auto const extent = result.shape.d[axis];
        while (left % extent != 0)
        {
            --next;
            if (left == 1)
            {
                stride = source.strides.d[next];
            }
            else if (source.shape.d[next] != 1 && source.strides.d[next] != stride * left)
            {
                return false;
            }
            left *= source.shape.d[next];
        }
        result.strides.d[axis] = stride;
        left /= extent;
        stride *= extent;
    }
    return true;
}

} // namespace

TensorRef TensorRef::reshape(Shape const& newShape) const
{
    auto const* const operation = "TensorRef::reshape";
    auto const count = checkRef(operation, *this);
    checkRank(operation, newShape);
    auto const resolved = resolve(newShape, count);
    if (!resolved)
    {
        fail("{}: {} does not give one shape for the {} elements of {}", operation, formatShape(newShape), count,
            formatShape(shape));
    }
    TensorRef result{data, type, memory, device, *resolved};
    setRowMajor(result);
    if (count != 0 && !findStrides(*this, result))
    {
        fail("{}: no strides give shape {} to shape {} with strides {}; copy it first", operation,
            formatShape(*resolved), formatShape(shape), formatShape(strides));
    }
    return result;
}

TensorRef TensorRef::reinterpret(DataType newType) const
{
    auto const* const operation = "TensorRef::reinterpret";
    auto const count = checkRef(operation, *this);
    auto const& from = getDataTypeInfo(type);
    auto const& to = getDataTypeInfo(newType);
    auto result = *this;
    result.type = newType;
    if (from.bits == to.bits)
    {
        return result;
    }

    auto const last = shape.nbDims - 1;
    if (last < 0 || (count != 0 && shape.d[last] != 1 && strides.d[last] != 1))
    {
        fail("{}: from {} to {} needs a last axis of stride 1, but shape {} has strides {}", operation, from.name,
            to.name, formatShape(shape), formatShape(strides));
    }
    auto const rescale = [&](char const* what, int axis, std::int64_t elements)
    {
        std::int64_t bits{};
        if (__builtin_mul_overflow(elements, from.bits, &bits))
        {
            fail("{}: the {} of axis {}, {} elements of {}, is more than {} bits", operation, what, axis, elements,
                from.name, std::numeric_limits<std::int64_t>::max());
        }
        if (bits % static_cast<std::int64_t>(to.bits) != 0)
        {
            fail("{}: the {} of axis {}, {} elements of {}, is not a multiple of the {} bits of {}", operation, what,
                axis, elements, from.name, to.bits, to.name);
        }
        return bits / static_cast<std::int64_t>(to.bits);
    };
    result.shape.d[last] = rescale("extent", last, shape.d[last]);
    // The strides of unit axes and of empty tensors are free, and stay row-major.
    setRowMajor(result);
    for (int axis = 0; axis < last && count != 0; ++axis)
    {
        if (shape.d[axis] != 1)
        {
            result.strides.d[axis] = rescale("stride", axis, strides.d[axis]);
        }
    }
    return result;
}

} // namespace tensorhold
