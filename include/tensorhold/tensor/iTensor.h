#pragma once

#include "tensorhold/core/shape.h"
#include "tensorhold/core/types.h"
#include "tensorhold/detail/core/export.h"
#include "tensorhold/tensor/iBuffer.h"

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace nvinfer1
{
class IExecutionContext;
} // namespace nvinfer1

namespace tensorhold
{

namespace detail
{

//! ITensor::volumeNonNegative, with `operation` named in its errors.
TENSORHOLD_API std::size_t checkVolume(char const* operation, Shape const& shape);
//! Also throws Error if the volume is above `capacity`.
TENSORHOLD_API std::size_t checkVolume(char const* operation, Shape const& shape, std::size_t capacity);

} // namespace detail

//! A buffer with a dense, row-major shape, whose volume is its size. Rank 0 means "empty", not "scalar".
class TENSORHOLD_API ITensor : public virtual IBuffer
{
public:
    using UniquePtr = std::unique_ptr<ITensor>;
    using SharedPtr = std::shared_ptr<ITensor>;
    using UniqueConstPtr = std::unique_ptr<ITensor const>;
    using SharedConstPtr = std::shared_ptr<ITensor const>;
    using Shape = Dims;
    using DimType64 = std::int64_t;
    using TensorMap = StringPtrMap<ITensor>;

    ITensor(ITensor const&) = delete;
    ITensor& operator=(ITensor const&) = delete;
    ~ITensor() override = default;

    [[nodiscard]] virtual Shape const& getShape() const = 0;
    //! Sets the shape, and makes the size its volume by the rules of IBuffer::resize.
    virtual void reshape(Shape const& shape) = 0;
    //! Keeps the shape if the size stays the same, and otherwise makes it `(size)`.
    void resize(std::size_t size) override;

    //! The extent of an axis, counted from the end if negative. Throws Error if the shape lacks it.
    template <SizeType32 kAxis>
    [[nodiscard]] DimType64 getDimension() const
    {
        static_assert(-Shape::MAX_DIMS <= kAxis && kAxis < Shape::MAX_DIMS, "A shape has at most 8 axes");
        return getExtent(kAxis);
    }

    // Shapes

    //! Throws Error for more than 8 extents.
    [[nodiscard]] static Shape makeShape(std::initializer_list<DimType64> const& extents)
    {
        if (extents.size() > Shape::MAX_DIMS)
        {
            failTooManyExtents(extents.size());
        }
        Shape shape{static_cast<std::int32_t>(extents.size()), {}};
        std::copy(extents.begin(), extents.end(), shape.d);
        return shape;
    }

    //! The product of the extents: 0 for rank 0, and -1 for a negative rank. Throws Error if it overflows.
    [[nodiscard]] static std::int64_t volume(Shape const& shape);
    //! Also throws Error for a negative rank or extent.
    static std::size_t volumeNonNegative(Shape const& shape);
    //! Row-major strides, in elements.
    [[nodiscard]] static Shape strides(Shape const& shape);
    //! `(2, 3, 4)`, `()` or `invalid`.
    [[nodiscard]] static std::string toString(Shape const& shape);

    //! Drops axis `dim`. Throws Error unless its extent is 1.
    [[nodiscard]] static Shape squeeze(Shape const& shape, SizeType32 dim);
    //! Inserts an axis of extent 1 at `dim`, from 0 to the rank.
    [[nodiscard]] static Shape unsqueeze(Shape const& shape, SizeType32 dim);

    void squeeze(SizeType32 dim)
    {
        reshape(squeeze(getShape(), dim));
    }

    void unsqueeze(SizeType32 dim)
    {
        reshape(unsqueeze(getShape(), dim));
    }

    [[nodiscard]] static bool shapeEquals(Shape const& left, Shape const& right)
    {
        return shapeEquals(left, right.d, right.nbDims);
    }

    template <typename T>
    [[nodiscard]] static bool shapeEquals(Shape const& shape, T const* extents, SizeType32 count)
    {
        if (extents == nullptr && count > 0)
        {
            throw Error{"ITensor::shapeEquals: the pointer to " + std::to_string(count) + " extents is null"};
        }
        return shape.nbDims == count
            && std::equal(shape.d, shape.d + std::clamp(count, 0, Shape::MAX_DIMS), extents,
                [](DimType64 left, T const& right) { return left == static_cast<DimType64>(right); });
    }

    [[nodiscard]] bool shapeEquals(Shape const& other) const
    {
        return shapeEquals(getShape(), other);
    }

    //! A braced list holds extents; it is never read as a Dims aggregate.
    [[nodiscard]] bool shapeEquals(std::initializer_list<SizeType32> const& extents) const
    {
        return shapeEquals(extents.begin(), static_cast<SizeType32>(extents.size()));
    }

    template <typename T>
    [[nodiscard]] bool shapeEquals(T const* extents, SizeType32 count) const
    {
        return shapeEquals(getShape(), extents, count);
    }

    // Views

    //! `size` rows of axis 0, from `offset`. Throws `std::out_of_range` if they pass its end.
    static UniquePtr slice(ViewParent<ITensor>&& tensor, std::size_t offset, std::size_t size);
    //! The rows from `offset` on.
    static UniquePtr slice(ViewParent<ITensor>&& tensor, std::size_t offset);

    //! Each index but the last picks one position; the last starts a run of `size` along its axis. The result has the
    //! extent `size`, then the axes that were not indexed. With no index, `size` is 0 or 1 and adds a leading axis.
    //! Throws Error if anything is out of range.
    static UniquePtr slice(ViewParent<ITensor>&& tensor, Shape const& index, DimType64 size);
    //! The run goes to the end of its axis. With no index, its size is 0.
    static UniquePtr slice(ViewParent<ITensor>&& tensor, Shape const& index);

    //! A template, so that braces pick this overload even where `size` is a `size_t`.
    template <std::convertible_to<DimType64> Size>
    static UniquePtr slice(ViewParent<ITensor>&& tensor, std::initializer_list<DimType64> const& index, Size size)
    {
        return slice(std::move(tensor), makeShape(index), static_cast<DimType64>(size));
    }

    static UniquePtr slice(ViewParent<ITensor>&& tensor, std::initializer_list<DimType64> const& index)
    {
        return slice(std::move(tensor), makeShape(index));
    }

    //! The block at `index`, with the axes that were not indexed, or `(1)` if none remain. Throws Error if an index is
    //! out of range or the rank is 0.
    static UniquePtr at(ViewParent<ITensor>&& tensor, Shape const& index);

    static UniquePtr at(ViewParent<ITensor>&& tensor, std::initializer_list<DimType64> const& index)
    {
        return at(std::move(tensor), makeShape(index));
    }

    //! Throws Error if the volume of `shape` is above the buffer's capacity.
    static UniquePtr view(ViewParent<IBuffer>&& buffer, Shape const& shape);
    //! A view of the whole tensor, which can be reshaped on its own.
    static UniquePtr view(ViewParent<ITensor>&& tensor);

    //! A view of shape `(n, 1)`: the first `sliceN` elements if that is positive, else all. Throws `std::out_of_range`
    //! if there are fewer.
    static UniquePtr flattenN(ViewParent<ITensor>&& tensor, std::int64_t sliceN = -1);

    // Const views, of const parents

    template <detail::PointerToConst<ITensor> Pointer>
    static UniqueConstPtr slice(Pointer&& tensor, std::size_t offset, std::size_t size)
    {
        return slice({detail::IgnoreConst{}, std::forward<Pointer>(tensor)}, offset, size);
    }

    template <detail::PointerToConst<ITensor> Pointer>
    static UniqueConstPtr slice(Pointer&& tensor, std::size_t offset)
    {
        return slice({detail::IgnoreConst{}, std::forward<Pointer>(tensor)}, offset);
    }

    template <detail::PointerToConst<ITensor> Pointer>
    static UniqueConstPtr slice(Pointer&& tensor, Shape const& index, DimType64 size)
    {
        return slice({detail::IgnoreConst{}, std::forward<Pointer>(tensor)}, index, size);
    }

    template <detail::PointerToConst<ITensor> Pointer>
    static UniqueConstPtr slice(Pointer&& tensor, Shape const& index)
    {
        return slice({detail::IgnoreConst{}, std::forward<Pointer>(tensor)}, index);
    }

    template <detail::PointerToConst<ITensor> Pointer, std::convertible_to<DimType64> Size>
    static UniqueConstPtr slice(Pointer&& tensor, std::initializer_list<DimType64> const& index, Size size)
    {
        return slice(std::forward<Pointer>(tensor), makeShape(index), static_cast<DimType64>(size));
    }

    template <detail::PointerToConst<ITensor> Pointer>
    static UniqueConstPtr slice(Pointer&& tensor, std::initializer_list<DimType64> const& index)
    {
        return slice(std::forward<Pointer>(tensor), makeShape(index));
    }

    template <detail::PointerToConst<ITensor> Pointer>
    static UniqueConstPtr at(Pointer&& tensor, Shape const& index)
    {
        return at({detail::IgnoreConst{}, std::forward<Pointer>(tensor)}, index);
    }

    template <detail::PointerToConst<ITensor> Pointer>
    static UniqueConstPtr at(Pointer&& tensor, std::initializer_list<DimType64> const& index)
    {
        return at(std::forward<Pointer>(tensor), makeShape(index));
    }

    template <detail::PointerToConst<IBuffer> Pointer>
    static UniqueConstPtr view(Pointer&& buffer, Shape const& shape)
    {
        return view({detail::IgnoreConst{}, std::forward<Pointer>(buffer)}, shape);
    }

    template <detail::PointerToConst<ITensor> Pointer>
    static UniqueConstPtr view(Pointer&& tensor)
    {
        return view({detail::IgnoreConst{}, std::forward<Pointer>(tensor)});
    }

    // Borrowed memory

    //! As IBuffer::wrap, with the volume of `shape` as the size.
    static UniquePtr wrap(void* data, DataType type, Shape const& shape, std::size_t capacity);
    static UniquePtr wrap(void* data, DataType type, Shape const& shape);

    template <typename T>
    static UniquePtr wrap(T* data, Shape const& shape, std::size_t capacity)
    {
        return wrap(data, TRTDataType<T>::value, shape, capacity);
    }

    template <typename T>
    static UniquePtr wrap(T* data, Shape const& shape)
    {
        return wrap(data, TRTDataType<T>::value, shape);
    }

    template <typename T>
    static UniquePtr wrap(std::vector<T>& vector, Shape const& shape)
    {
        return wrap<T>(vector.data(), shape, vector.capacity());
    }

protected:
    ITensor() = default;

    //! Throws Error if `size` is above the largest extent.
    static DimType64 castSize(std::size_t size);

private:
    [[noreturn]] static void failTooManyExtents(std::size_t count);
    [[nodiscard]] DimType64 getExtent(SizeType32 axis) const;
};

//! Prints the shape and, up to rank 3, the values. Waits for the work that is queued on the tensor's GPU.
TENSORHOLD_API std::ostream& operator<<(std::ostream& stream, ITensor const& tensor);

} // namespace tensorhold
