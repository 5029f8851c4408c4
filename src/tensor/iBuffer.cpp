#include "tensorhold/tensor/iBuffer.h"

#include "core/fail.h"
#include "tensor/byteOffset.h"
#include "tensorhold/device/device.h"
#include "tensorhold/memory/pointerInfo.h"

#include <limits>

namespace tensorhold
{
namespace
{

bool livesOnGpu(MemoryType type)
{
    return type == MemoryType::kGPU || type == MemoryType::kUVM;
}

std::size_t findElement(IBuffer const& buffer, std::size_t index)
{
    if (auto const capacity = buffer.getCapacity(); index > capacity)
    {
        fail("IBuffer::data: index {} is past the capacity of {}", index, capacity);
    }
    return toByteOffset("IBuffer::data", index, buffer.getDataType());
}

} // namespace

std::size_t detail::toBytes(std::size_t count, DataType type)
{
    auto const& info = getDataTypeInfo(type);
    // Count in groups of eight elements, which fill whole bytes. That overflows only if the result does.
    std::size_t bytes{};
    if (__builtin_mul_overflow(count / 8, info.bits, &bytes)
        || __builtin_add_overflow(bytes, (count % 8 * info.bits + 7) / 8, &bytes))
    {
        fail("IBuffer: {} elements of {} take more than {} bytes", count, info.name,
            std::numeric_limits<std::size_t>::max());
    }
    return bytes;
}

std::size_t toByteOffset(char const* operation, std::size_t index, DataType type)
{
    auto const& info = getDataTypeInfo(type);
    if (index % 8 * info.bits % 8 != 0)
    {
        fail("{}: element {} starts inside a byte, since {} has {} bits", operation, index, info.name, info.bits);
    }
    return detail::toBytes(index, type);
}

int detail::findDevice(MemoryType type, void const* address)
{
    if (!livesOnGpu(type))
    {
        return -1;
    }
    return address != nullptr ? getPointerInfo(address).device : common::getDevice();
}

void* IBuffer::data(std::size_t index)
{
    auto* const first = static_cast<std::byte*>(data());
    return first != nullptr ? first + findElement(*this, index) : nullptr;
}

void const* IBuffer::data(std::size_t index) const
{
    auto const* const first = static_cast<std::byte const*>(data());
    return first != nullptr ? first + findElement(*this, index) : nullptr;
}

std::size_t IBuffer::getSizeInBytes() const
{
    return toBytes(getSize());
}

char const* IBuffer::getDataTypeName() const
{
    return getDataTypeName(getDataType());
}

char const* IBuffer::getDataTypeName(DataType type)
{
    return getDataTypeInfo(type).name;
}

char const* IBuffer::getMemoryTypeName() const
{
    return tensorhold::getMemoryTypeName(getMemoryType());
}

int IBuffer::getDevice() const
{
    auto const type = getMemoryType();
    return livesOnGpu(type) ? detail::findDevice(type, data()) : -1;
}

void IBuffer::failOpaque(char const* operation)
{
    fail("{}: this view gives a multicast address or a list of addresses, not elements; use the unicast view",
        operation);
}

MemoryType IBuffer::memoryType(void const* data)
{
    return getPointerInfo(data).type;
}

std::size_t IBuffer::toBytes(std::size_t size) const
{
    return detail::toBytes(size, getDataType());
}

} // namespace tensorhold
