#include "tensorhold/tensor/growableTensor.h"

#include "core/fail.h"
#include "core/shapeText.h"

namespace tensorhold
{
namespace
{

std::size_t checkFits(char const* operation, Shape const& shape, Shape const& maxShape)
{
    auto const size = detail::checkVolume(operation, shape);
    if (auto const most = detail::checkVolume(operation, maxShape); size > most)
    {
        fail("{}: shape {} has {} elements, but the reserved maximum {} has {}", operation, formatShape(shape), size,
            formatShape(maxShape), most);
    }
    return size;
}

std::size_t maxBytesFor(Shape const& shape, Shape const& maxShape, DataType type)
{
    checkFits("GrowableTensor", shape, maxShape);
    return detail::toBytes(detail::checkVolume("GrowableTensor", maxShape), type);
}

} // namespace

GrowableTensor::GrowableTensor(
    Shape const& shape, Shape const& maxShape, DataType type, MemoryType memory, std::optional<int> device)
    : GrowableTensor{shape, maxShape, type, GrowableMemory{maxBytesFor(shape, maxShape, type), memory, device}}
{
}

GrowableTensor::GrowableTensor(Shape const& shape, Shape const& maxShape, DataType type, DevicePool& pool)
    : GrowableTensor{shape, maxShape, type, GrowableMemory{maxBytesFor(shape, maxShape, type), pool}}
{
}

GrowableTensor::GrowableTensor(Shape const& shape, Shape const& maxShape, DataType type, GrowableMemory memory)
    : mMemory{std::move(memory)}
    , mStorage{mMemory.data(), 0, 0, common::getDTypeSizeInBits(type) / 8, false, &mLease}
    , mType{type}
    , mMaxShape{maxShape}
{
    mRootStorage = &mStorage;
    reshape(shape);
}

void GrowableTensor::reshape(Shape const& shape)
{
    auto const size = checkFits("ITensor::reshape", shape, mMaxShape);
    mLease = mMemory.lease(detail::toBytes(size, mType));
    mStorage.size = mStorage.capacity = size;
    mShape = shape;
}

void GrowableTensor::release()
{
    mLease.reset();
    mStorage.size = mStorage.capacity = 0;
    mShape = {};
}

void* GrowableTensor::data()
{
    return mStorage.size != 0 ? mStorage.address : nullptr;
}

void const* GrowableTensor::data() const
{
    return mStorage.size != 0 ? mStorage.address : nullptr;
}

Shape const& GrowableTensor::getShape() const
{
    return mShape;
}

std::size_t GrowableTensor::getSize() const
{
    return mStorage.size;
}

std::size_t GrowableTensor::getCapacity() const
{
    return mStorage.capacity;
}

DataType GrowableTensor::getDataType() const
{
    return mType;
}

MemoryType GrowableTensor::getMemoryType() const
{
    return mMemory.getMemoryType();
}

int GrowableTensor::getDevice() const
{
    return mMemory.getDevice();
}

} // namespace tensorhold
