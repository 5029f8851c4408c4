#include "tensorhold/tensor/bufferView.h"

#include "core/fail.h"
#include "tensor/byteOffset.h"
#include "tensor/recycled.h"

#include <memory>
#include <stdexcept>

namespace tensorhold
{

void detail::failNullParent(char const* operation)
{
    fail("{}: the parent is null", operation);
}

void BufferView::failOutOfRange(std::size_t offset, std::size_t size, std::size_t parentSize)
{
    fail<std::out_of_range>(
        "IBuffer::slice: {} elements from offset {} do not fit in size {}", size, offset, parentSize);
}

void BufferView::checkAlignment(IBuffer const& parent, std::size_t offset)
{
    toByteOffset("slice", offset, parent.getDataType());
}

[[gnu::noinline]] void* BufferView::askRootForAddress() const
{
    if (mSize == 0)
    {
        return nullptr;
    }
    auto* const first = static_cast<std::byte*>(mRoot->data());
    auto const capacity = mRoot->getCapacity();
    if (first == nullptr)
    {
        fail("BufferView::data: the view has {} elements from offset {}, but its root is empty", mSize, mOffset);
    }
    if (mOffset + mSize > capacity)
    {
        fail("BufferView::data: {} elements from offset {} no longer fit in the root's capacity of {}", mSize, mOffset,
            capacity);
    }
    return first + toByteOffset("BufferView::data", mOffset, mRoot->getDataType());
}

inline void* BufferView::getAddress() const
{
    auto const& root = *mRootStorage;
    if (mSize != 0 && root.size != 0 && root.elementSize != 0 && mOffset + mSize <= root.capacity) [[likely]]
    {
        return static_cast<std::byte*>(root.address) + mOffset * root.elementSize;
    }
    return askRootForAddress();
}

void* BufferView::data()
{
    return getAddress();
}

void const* BufferView::data() const
{
    return getAddress();
}

std::size_t BufferView::getCapacity() const
{
    auto const capacity = mRoot->getCapacity();
    return capacity > mOffset ? capacity - mOffset : 0;
}

DataType BufferView::getDataType() const
{
    return mRoot->getDataType();
}

MemoryType BufferView::getMemoryType() const
{
    return mRoot->getMemoryType();
}

int BufferView::getDevice() const
{
    return mRoot->getDevice();
}

void BufferView::resize(std::size_t size)
{
    if (auto const capacity = getCapacity(); size > capacity)
    {
        fail("BufferView::resize: {} elements do not fit in the view's capacity of {}", size, capacity);
    }
    mSize = size;
}

void BufferView::release()
{
    mSize = 0;
}

[[gnu::flatten]] IBuffer::UniquePtr IBuffer::slice(ViewParent<IBuffer>&& buffer, std::size_t offset, std::size_t size)
{
    buffer.get("IBuffer::slice");
    return std::make_unique<Recycled<BufferView>>(std::move(buffer), offset, size);
}

IBuffer::UniquePtr IBuffer::slice(ViewParent<IBuffer>&& buffer, std::size_t offset)
{
    auto const size = buffer.get("IBuffer::slice").getSize();
    if (offset > size)
    {
        fail<std::out_of_range>("IBuffer::slice: offset {} is past the end of size {}", offset, size);
    }
    return slice(std::move(buffer), offset, size - offset);
}

IBuffer::UniquePtr IBuffer::view(ViewParent<IBuffer>&& buffer)
{
    auto const size = buffer.get("IBuffer::view").getSize();
    return slice(std::move(buffer), 0, size);
}

IBuffer::UniquePtr IBuffer::view(ViewParent<IBuffer>&& buffer, std::size_t size)
{
    auto result = view(std::move(buffer));
    result->resize(size);
    return result;
}

} // namespace tensorhold
