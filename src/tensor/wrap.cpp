//! Buffers and tensors over borrowed memory.

#include "core/fail.h"
#include "tensorhold/memory/pointerInfo.h"
#include "tensorhold/tensor/genericTensor.h"

#include <memory>

namespace tensorhold
{
namespace
{

//! Calls `make` with the BorrowingAllocator for the kind of memory at `data`.
template <typename Make>
auto borrow(char const* operation, void* data, DataType type, std::size_t capacity, Make const& make)
{
    if (data == nullptr && capacity != 0)
    {
        fail("{}: the address is null, but the capacity is {}", operation, capacity);
    }
    checkAwake(operation, data);
    auto const bytes = detail::toBytes(capacity, type);
    switch (getPointerInfo(data, bytes).type)
    {
    case MemoryType::kGPU:
        return make(GpuBorrowingAllocator{data, bytes});
    case MemoryType::kUVM:
        return make(ManagedBorrowingAllocator{data, bytes});
    case MemoryType::kPINNED:
    case MemoryType::kPINNEDPOOL:
        return make(PinnedBorrowingAllocator{data, bytes});
    case MemoryType::kCPU:
        break;
    }
    return make(CpuBorrowingAllocator{data, bytes});
}

} // namespace

IBuffer::UniquePtr IBuffer::wrap(void* data, DataType type, std::size_t size, std::size_t capacity)
{
    if (size > capacity)
    {
        fail("IBuffer::wrap: {} elements do not fit in a capacity of {}", size, capacity);
    }
    auto buffer = borrow("IBuffer::wrap", data, type, capacity,
        [&](auto allocator) -> UniquePtr
        { return std::make_unique<GenericBuffer<decltype(allocator)>>(capacity, type, allocator); });
    buffer->resize(size);
    return buffer;
}

ITensor::UniquePtr ITensor::wrap(void* data, DataType type, Shape const& shape, std::size_t capacity)
{
    detail::checkVolume("ITensor::wrap", shape, capacity);
    return borrow("ITensor::wrap", data, type, capacity,
        [&](auto allocator) -> UniquePtr
        { return std::make_unique<GenericTensor<decltype(allocator)>>(shape, capacity, type, allocator); });
}

ITensor::UniquePtr ITensor::wrap(void* data, DataType type, Shape const& shape)
{
    return wrap(data, type, shape, detail::checkVolume("ITensor::wrap", shape));
}

} // namespace tensorhold
