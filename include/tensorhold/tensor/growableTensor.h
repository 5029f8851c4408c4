#pragma once

#include "tensorhold/memory/growableMemory.h"
#include "tensorhold/tensor/iTensor.h"

namespace tensorhold
{

//! A tensor that keeps its address and its elements, in row-major order, when it is reshaped or resized. Any shape
//! whose volume is at most that of `maxShape` will do. Pages are committed and returned as GrowableMemory describes,
//! so the capacity is always the size.
class TENSORHOLD_API GrowableTensor final : public ITensor
{
public:
    //! On `device` or the current GPU, or in CPU memory.
    GrowableTensor(Shape const& shape, Shape const& maxShape, DataType type, MemoryType memory = MemoryType::kGPU,
        std::optional<int> device = {});
    GrowableTensor(Shape const& shape, Shape const& maxShape, DataType type, DevicePool& pool);

    //! Throws Error above the maximum or while it sleeps, and OutOfMemory. The shape and contents are unchanged then.
    void reshape(Shape const& shape) override;
    //! Makes it empty. It keeps its address, and can grow again.
    void release() override;

    [[nodiscard]] Shape const& getMaxShape() const noexcept
    {
        return mMaxShape;
    }

    using IBuffer::data;

    [[nodiscard]] void* data() override;
    [[nodiscard]] void const* data() const override;
    [[nodiscard]] Shape const& getShape() const override;
    [[nodiscard]] std::size_t getSize() const override;
    [[nodiscard]] std::size_t getCapacity() const override;
    [[nodiscard]] DataTypeEnum getDataType() const override;
    [[nodiscard]] MemoryType getMemoryType() const override;
    [[nodiscard]] int getDevice() const override;

private:
    GrowableTensor(Shape const& shape, Shape const& maxShape, DataType type, GrowableMemory memory);

    GrowableMemory mMemory;
    GrowableMemory::Lease mLease;
    detail::Storage mStorage;
    DataType mType;
    Shape mShape{};
    Shape mMaxShape;
};

} // namespace tensorhold
