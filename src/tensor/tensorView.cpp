#include "tensorhold/tensor/tensorView.h"

#include "core/fail.h"
#include "tensor/extentProduct.h"
#include "tensor/recycled.h"

#include <memory>
#include <stdexcept>

namespace tensorhold
{
namespace
{

//! Throws Error for a shape that no tensor can have, which a user's subclass might report.
std::size_t getRowSize(Shape const& shape)
{
    // If the quick product fails, the shape is invalid and checkVolume throws, or it is empty and so are its rows.
    auto const product = multiplyQuickly(shape);
    return product.isSound ? product.rowSize : detail::checkVolume("ITensor::slice", shape);
}

std::size_t getRowCount(Shape const& shape)
{
    return shape.nbDims > 0 ? static_cast<std::size_t>(shape.d[0]) : 0;
}

[[noreturn, gnu::cold, gnu::noinline]] void failRows(Shape const& shape, std::size_t offset, std::size_t count)
{
    fail<std::out_of_range>(
        "ITensor::slice: {} rows from offset {} do not fit in shape {}", count, offset, ITensor::toString(shape));
}

} // namespace

//! A run of rows that is known to fit its tensor.
struct TensorView::Rows
{
    Rows(Shape const& parentShape, std::size_t firstRow, std::size_t rowCount)
        : shape{parentShape}
        , first{firstRow}
        , count{rowCount}
        , rowSize{getRowSize(parentShape)}
    {
        if (auto const available = getRowCount(shape); first > available || count > available - first) [[unlikely]]
        {
            failRows(shape, first, count);
        }
    }

    Shape const& shape;
    std::size_t first;
    std::size_t count;
    std::size_t rowSize;
};

TensorView::TensorView(ViewParent<ITensor>&& tensor, std::size_t offset, std::size_t size)
    : TensorView{std::move(tensor), Rows{tensor.get("ITensor::slice").getShape(), offset, size}}
{
}

inline TensorView::TensorView(ViewParent<ITensor>&& tensor, Rows const& rows)
    : BufferView{*tensor.mTarget, std::move(tensor.mOwner), rows.first * rows.rowSize, rows.count * rows.rowSize}
    , mShape{rows.shape}
{
    mShape.d[0] = static_cast<DimType64>(rows.count);
}

TensorView::TensorView(ViewParent<IBuffer>&& buffer, std::size_t offset, std::size_t size, Dims const& shape)
    : BufferView{std::move(buffer), offset, size}
    , mShape{shape}
{
    mSize = detail::checkVolume("ITensor::view", mShape, getCapacity());
}

void TensorView::reshape(Shape const& shape)
{
    mSize = detail::checkVolume("TensorView::reshape", shape, getCapacity());
    mShape = shape;
}

void TensorView::resize(std::size_t size)
{
    ITensor::resize(size);
}

void TensorView::release()
{
    BufferView::release();
    mShape = {};
}

[[gnu::flatten]] ITensor::UniquePtr ITensor::slice(ViewParent<ITensor>&& tensor, std::size_t offset, std::size_t size)
{
    return std::make_unique<Recycled<TensorView>>(std::move(tensor), offset, size);
}

ITensor::UniquePtr ITensor::slice(ViewParent<ITensor>&& tensor, std::size_t offset)
{
    auto const& shape = tensor.get("ITensor::slice").getShape();
    auto const rows = getRowCount(shape);
    if (offset > rows)
    {
        fail<std::out_of_range>("ITensor::slice: offset {} is past the end of shape {}", offset, toString(shape));
    }
    return slice(std::move(tensor), offset, rows - offset);
}

[[gnu::flatten]] ITensor::UniquePtr ITensor::view(ViewParent<IBuffer>&& buffer, Shape const& shape)
{
    buffer.get("ITensor::view");
    return std::make_unique<Recycled<TensorView>>(std::move(buffer), 0, 0, shape);
}

ITensor::UniquePtr ITensor::view(ViewParent<ITensor>&& tensor)
{
    auto const rows = getRowCount(tensor.get("ITensor::view").getShape());
    return slice(std::move(tensor), 0, rows);
}

ITensor::UniquePtr ITensor::flattenN(ViewParent<ITensor>&& tensor, std::int64_t sliceN)
{
    auto const& shape = tensor.get("ITensor::flattenN").getShape();
    auto const size = volume(shape);
    if (sliceN > size)
    {
        fail<std::out_of_range>(
            "ITensor::flattenN: {} elements do not fit in shape {}, which has {}", sliceN, toString(shape), size);
    }
    return view(std::move(tensor), makeShape({sliceN > 0 ? sliceN : size, 1}));
}

} // namespace tensorhold
