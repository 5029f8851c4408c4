#include "tensorhold/tensor/sparseTensor.h"

#include "core/fail.h"
#include "tensor/footprint.h"
#include "tensor/refLayout.h"

namespace tensorhold
{
namespace
{

std::size_t countSparseBytes(Shape const& shape, DataType type)
{
    return detail::toBytes(detail::checkVolume("SparseTensor", shape), type);
}

//! Unlike TensorRef::of, this accepts a tensor that is asleep, whose pages can still be decommitted.
TensorRef describeElements(IBuffer& buffer)
{
    return {buffer.data(), buffer.getDataType(), buffer.getMemoryType(), buffer.getDevice(),
        {1, {static_cast<std::int64_t>(buffer.getSize())}}, {1, {1}}};
}

SparseMemory findSparseMemory(char const* operation, TensorRef const& view)
{
    auto memory = SparseMemory::containing(view.data);
    if (!memory)
    {
        fail("{}: the {} memory at {} is not that of a sparse tensor", operation, getMemoryTypeName(view.memory),
            view.data);
    }
    return std::move(*memory);
}

} // namespace

SparseTensor::SparseTensor(Shape const& shape, DataType type, MemoryType memory, std::optional<int> device,
    std::optional<std::size_t> pageBytes)
    : SparseTensor{shape, type, SparseMemory{countSparseBytes(shape, type), memory, device, pageBytes}}
{
}

SparseTensor::SparseTensor(Shape const& shape, DataType type, DevicePool& pool, std::optional<std::size_t> pageBytes)
    : SparseTensor{shape, type, SparseMemory{countSparseBytes(shape, type), pool, pageBytes}}
{
}

SparseTensor::SparseTensor(Shape const& shape, DataType type, SparseMemory memory)
    : mMemory{std::move(memory)}
    , mLease{std::make_shared<SparseMemory>(mMemory)}
    , mStorage{mMemory.data(), 0, 0, common::getDTypeSizeInBits(type) / 8, false, &mLease}
    , mType{type}
    , mShape{shape}
{
    mStorage.size = mStorage.capacity = detail::checkVolume("SparseTensor", shape);
    mRootStorage = &mStorage;
}

void SparseTensor::reshape(Shape const& shape)
{
    mStorage.size = detail::checkVolume("ITensor::reshape", shape, mStorage.capacity);
    mShape = shape;
}

void SparseTensor::release()
{
    mMemory.decommit(std::array{ByteRange{0, mMemory.getBytes()}});
    mStorage.size = 0;
    mShape = {};
}

void* SparseTensor::data()
{
    return mStorage.size != 0 ? mStorage.address : nullptr;
}

void const* SparseTensor::data() const
{
    return mStorage.size != 0 ? mStorage.address : nullptr;
}

Shape const& SparseTensor::getShape() const
{
    return mShape;
}

std::size_t SparseTensor::getSize() const
{
    return mStorage.size;
}

std::size_t SparseTensor::getCapacity() const
{
    return mStorage.capacity;
}

DataType SparseTensor::getDataType() const
{
    return mType;
}

MemoryType SparseTensor::getMemoryType() const
{
    return mMemory.getMemoryType();
}

int SparseTensor::getDevice() const
{
    return mMemory.getDevice();
}

void commit(TensorRef const& view)
{
    if (checkRef("commit", view) != 0)
    {
        auto const memory = findSparseMemory("commit", view);
        memory.commit(Footprint{"commit", view, memory}.listTouched());
    }
}

void commit(IBuffer& view)
{
    commit(describeElements(view));
}

void decommit(TensorRef const& view)
{
    if (checkRef("decommit", view) != 0)
    {
        auto const memory = findSparseMemory("decommit", view);
        memory.decommit(Footprint{"decommit", view, memory}.listFilled());
    }
}

void decommit(IBuffer& view)
{
    decommit(describeElements(view));
}

void detail::failIfUncommitted(char const* operation, TensorRef const& view)
{
    if (auto const memory = SparseMemory::containing(view.data); memory && checkRef(operation, view) != 0)
    {
        memory->checkCommitted(operation, Footprint{operation, view, *memory}.listTouched());
    }
}

} // namespace tensorhold
