//! Making and checking a TensorRef.

#include "tensorhold/tensor/tensorRef.h"

#include "core/fail.h"
#include "core/shapeText.h"
#include "device/driver.h"
#include "tensor/refLayout.h"
#include "tensorhold/memory/pointerInfo.h"
#include "tensorhold/tensor/iTensor.h"

#include <algorithm>
#include <limits>

namespace tensorhold
{
namespace
{

constexpr auto kLimit = std::numeric_limits<std::int64_t>::max();

bool hasValidRank(Shape const& shape)
{
    return shape.nbDims >= 0 && shape.nbDims <= Shape::MAX_DIMS;
}

//! True if there are elements, and their count and their reach in bits are within the limit. Needs valid ranks.
[[gnu::always_inline]] inline bool measure(TensorRef const& ref, std::int64_t bits, std::int64_t& count)
{
    count = 1;
    std::int64_t reach = 1;
    for (int axis = 0; axis < ref.shape.nbDims; ++axis)
    {
        auto const extent = ref.shape.d[axis];
        std::int64_t step{};
        if (extent <= 0 || __builtin_mul_overflow(count, extent, &count)
            || __builtin_mul_overflow(extent - 1, ref.strides.d[axis], &step)
            || (step < 0 ? __builtin_sub_overflow(reach, step, &reach) : __builtin_add_overflow(reach, step, &reach)))
        {
            return false;
        }
    }
    return !__builtin_mul_overflow(std::max(count, reach), bits, &reach);
}

[[gnu::cold, gnu::noinline]] void failUnlessEmpty(char const* operation, TensorRef const& ref)
{
    checkRank(operation, ref.shape);
    if (ref.strides.nbDims != ref.shape.nbDims)
    {
        fail("{}: {} strides do not match the {} axes of shape {}", operation, ref.strides.nbDims, ref.shape.nbDims,
            formatShape(ref.shape));
    }
    auto const least = ref.shape.nbDims != 0 ? *std::min_element(ref.shape.d, ref.shape.d + ref.shape.nbDims) : 1;
    if (least < 0)
    {
        fail("{}: shape {} has a negative extent", operation, formatShape(ref.shape));
    }
    if (least == 0)
    {
        return;
    }
    auto const& info = getDataTypeInfo(ref.type);
    if (std::int64_t count{}; measure(ref, static_cast<std::int64_t>(info.bits), count))
    {
        fail("{}: the address is null, but shape {} has {} elements", operation, formatShape(ref.shape), count);
    }
    fail("{}: shape {} of {} with strides {} holds or spans more than {} bits", operation, formatShape(ref.shape),
        info.name, formatShape(ref.strides), kLimit);
}

//! Fills in everything but the shape and the strides.
[[gnu::always_inline]] inline void describe(TensorRef& ref, IBuffer const& buffer)
{
    buffer.checkAccessible("TensorRef::of");
    ref.data = const_cast<void*>(buffer.data());
    ref.type = buffer.getDataType();
    ref.memory = buffer.getMemoryType();
    ref.device = ref.memory == MemoryType::kGPU ? buffer.getDevice() : -1;
}

//! Copying this takes a few vector moves, where GCC would clear a new TensorRef with a slow `rep stos`.
constinit TensorRef blank{.shape = {1, {0}}, .strides = {1, {1}}};

} // namespace

void checkRank(char const* operation, Shape const& shape)
{
    if (!hasValidRank(shape))
    {
        fail("{}: rank {} is outside 0 to {}", operation, shape.nbDims, Shape::MAX_DIMS);
    }
}

std::int64_t checkRef(char const* operation, TensorRef const& ref)
{
    auto const bits = static_cast<std::int64_t>(getDataTypeInfo(ref.type).bits);
    if (ref.memory < MemoryType::kGPU || ref.memory > MemoryType::kPINNEDPOOL) [[unlikely]]
    {
        fail("{}: {} is not a memory type; the values are 0 to {}", operation, static_cast<int>(ref.memory),
            static_cast<int>(MemoryType::kPINNEDPOOL));
    }
    if (std::int64_t count{}; hasValidRank(ref.shape) && ref.strides.nbDims == ref.shape.nbDims && ref.data != nullptr
        && measure(ref, bits, count)) [[likely]]
    {
        return count;
    }
    failUnlessEmpty(operation, ref);
    return 0;
}

void setRowMajor(TensorRef& ref) noexcept
{
    ref.strides.nbDims = ref.shape.nbDims;
    std::int64_t stride = 1;
    for (int axis = ref.shape.nbDims - 1; axis >= 0; --axis)
    {
        ref.strides.d[axis] = stride;
        if (__builtin_mul_overflow(stride, ref.shape.d[axis], &stride)) [[unlikely]]
        {
            stride = 0;
        }
    }
}

std::span<std::byte const> getByteSpan(TensorRef const& ref)
{
    std::int64_t below = 0;
    std::int64_t reach = 0;
    if (std::find(ref.shape.d, ref.shape.d + ref.shape.nbDims, 0) == ref.shape.d + ref.shape.nbDims)
    {
        reach = 1;
        for (int axis = 0; axis < ref.shape.nbDims; ++axis)
        {
            auto const step = (ref.shape.d[axis] - 1) * ref.strides.d[axis];
            below -= std::min<std::int64_t>(step, 0);
            reach += std::abs(step);
        }
    }
    auto const bytesOf
        = [bits = common::getDTypeSizeInBits(ref.type)](std::size_t count) { return (count * bits + 7) / 8; };
    return {static_cast<std::byte const*>(toPointer(toDevicePointer(ref.data) - bytesOf(below))), bytesOf(reach)};
}

TensorRef TensorRef::of(ITensor const& tensor)
{
    auto ref = blank;
    describe(ref, tensor);
    if (auto const& shape = tensor.getShape(); shape.nbDims != 0)
    {
        checkRank("TensorRef::of", shape);
        ref.shape = shape;
        setRowMajor(ref);
    }
    return ref;
}

TensorRef TensorRef::of(IBuffer const& buffer)
{
    auto ref = blank;
    describe(ref, buffer);
    auto const size = buffer.getSize();
    if (size > static_cast<std::size_t>(kLimit)) [[unlikely]]
    {
        fail("TensorRef::of: the buffer has {} elements, but an axis holds at most {}", size, kLimit);
    }
    ref.shape.d[0] = static_cast<std::int64_t>(size);
    return ref;
}

TensorRef TensorRef::of(void const* data, DataType type, Shape const& shape)
{
    checkRank("TensorRef::of", shape);
    auto ref = blank;
    ref.shape = shape;
    setRowMajor(ref);
    return of(data, type, shape, ref.strides);
}

TensorRef TensorRef::of(void const* data, DataType type, Shape const& shape, Shape const& strides)
{
    TensorRef ref{const_cast<void*>(data), type, MemoryType::kCPU, -1, shape, strides};
    checkRef("TensorRef::of", ref);
    auto const span = getByteSpan(ref);
    auto const info = getPointerInfo(span.data(), span.size());
    ref.memory = info.type;
    ref.device = info.type == MemoryType::kGPU ? info.device : -1;
    return ref;
}

void TensorRef::validate() const
{
    checkRef("TensorRef::validate", *this);
}

std::size_t TensorRef::getSize() const
{
    return static_cast<std::size_t>(checkRef("TensorRef::getSize", *this));
}

bool TensorRef::isContiguous() const
{
    if (checkRef("TensorRef::isContiguous", *this) == 0)
    {
        return true;
    }
    std::int64_t expected = 1;
    for (int axis = shape.nbDims - 1; axis >= 0; --axis)
    {
        if (shape.d[axis] != 1 && strides.d[axis] != expected)
        {
            return false;
        }
        expected *= shape.d[axis];
    }
    return true;
}

} // namespace tensorhold
