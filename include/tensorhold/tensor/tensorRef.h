#pragma once

#include "tensorhold/core/dataType.h"
#include "tensorhold/core/memoryType.h"
#include "tensorhold/core/shape.h"
#include "tensorhold/detail/core/export.h"

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <type_traits>

namespace tensorhold
{

class IBuffer;
class ITensor;

//! A strided description of elements that it does not own. Invalid once their owner reallocates or is destroyed.
//!
//! Rank 0 is a scalar, with one element. Like a pointer cast, it does not keep its source's constness. A negative axis
//! counts from the last. Each function throws Error, with the values, for an argument that does not fit.
struct TENSORHOLD_API TensorRef
{
    void* data{}; //!< The element whose indices are all 0. Needs no alignment.
    DataType type{};
    MemoryType memory = MemoryType::kCPU;
    int device = -1; //!< Of GPU memory; else -1.
    Shape shape{};
    Shape strides{}; //!< In elements, of the rank of `shape`. May be negative or zero.

    //! Row-major. A tensor of rank 0, which is empty, gives the shape (0).
    [[nodiscard]] static TensorRef of(ITensor const& tensor);
    //! The live elements, along one axis.
    [[nodiscard]] static TensorRef of(IBuffer const& buffer);
    //! Row-major. Asks the driver what memory `data` is.
    [[nodiscard]] static TensorRef of(void const* data, DataType type, Shape const& shape);
    [[nodiscard]] static TensorRef of(void const* data, DataType type, Shape const& shape, Shape const& strides);

    //! Throws Error unless the ranks, extents and types are valid, no count or offset in bits overflows 63 bits, and
    //! `data` is set wherever there are elements.
    void validate() const;

    //! The number of elements.
    [[nodiscard]] std::size_t getSize() const;
    //! Row-major without gaps. The strides of unit axes do not count, and an empty tensor is contiguous.
    [[nodiscard]] bool isContiguous() const;

    //! The indices from `start` to `start + length` of an axis.
    [[nodiscard]] TensorRef narrow(int axis, std::int64_t start, std::int64_t length) const;
    //! Drops an axis by fixing its index.
    [[nodiscard]] TensorRef select(int axis, std::int64_t index) const;
    //! Axis `i` of the result is axis `axes[i]` of this.
    [[nodiscard]] TensorRef permute(std::span<int const> axes) const;
    [[nodiscard]] TensorRef permute(std::initializer_list<int> axes) const;
    //! Reverses an axis.
    [[nodiscard]] TensorRef flip(int axis) const;
    //! Repeats unit axes, and adds leading ones, with a stride of zero.
    [[nodiscard]] TensorRef expand(Shape const& newShape) const;
    //! The same elements in row-major order. One extent may be -1. Throws if no strides can express that.
    [[nodiscard]] TensorRef reshape(Shape const& newShape) const;
    //! The same bytes as another type. For one of another width, the last axis must be contiguous and changes length.
    [[nodiscard]] TensorRef reinterpret(DataType newType) const;
};

static_assert(std::is_trivially_copyable_v<TensorRef>);

} // namespace tensorhold
