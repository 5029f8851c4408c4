#pragma once

#include "tensorhold/tensor/genericBuffer.h"
#include "tensorhold/tensor/iTensor.h"

#include <cstddef>
#include <utility>

namespace tensorhold
{

//! A GenericBuffer with a shape.
template <typename Allocator>
class GenericTensor : public ITensor, public GenericBuffer<Allocator>
{
public:
    using Base = GenericBuffer<Allocator>;

    //! An empty tensor, of rank 0.
    explicit GenericTensor(DataType type, Allocator allocator = {})
        : Base{type, std::move(allocator)}
    {
    }

    GenericTensor(Shape const& shape, DataType type, Allocator allocator = {})
        : Base{detail::checkVolume("GenericTensor", shape), type, std::move(allocator)}
        , mShape{shape}
    {
    }

    //! Throws Error if the volume is above `capacity`.
    GenericTensor(Shape const& shape, std::size_t capacity, DataType type, Allocator allocator = {})
        : Base{detail::checkVolume("GenericTensor", shape, capacity), capacity, type, std::move(allocator)}
        , mShape{shape}
    {
    }

    GenericTensor(GenericTensor&& other) noexcept
        : Base{static_cast<Base&&>(other)}
        , mShape{std::exchange(other.mShape, {})}
    {
    }

    GenericTensor& operator=(GenericTensor&& other) noexcept
    {
        mShape = std::exchange(other.mShape, {});
        Base::operator=(std::move(other));
        return *this;
    }

    ~GenericTensor() override = default;

    [[nodiscard]] Shape const& getShape() const override
    {
        return mShape;
    }

    void reshape(Shape const& shape) override
    {
        auto const size = detail::checkVolume("ITensor::reshape", shape);
        try
        {
            Base::resize(size);
        }
        catch (...)
        {
            if (Base::getCapacity() == 0)
            {
                mShape = {};
            }
            throw;
        }
        mShape = shape;
    }

    void resize(std::size_t size) override
    {
        ITensor::resize(size);
    }

    void release() override
    {
        mShape = {};
        Base::release();
    }

private:
    Shape mShape{};
};

//! A tensor in GPU memory that is allocated and freed in the order of a stream.
using DeviceTensor = GenericTensor<CudaAllocatorAsync>;
//! A tensor in GPU memory that comes straight from the driver.
using StaticDeviceTensor = GenericTensor<CudaAllocator>;
//! A tensor in pageable host memory.
using HostTensor = GenericTensor<HostAllocator>;
//! A tensor in pinned memory of its own.
using PinnedTensor = GenericTensor<PinnedAllocator>;
//! A tensor in the pool of pinned memory.
using PinnedPoolTensor = GenericTensor<PinnedPoolAllocator>;
//! A tensor in managed memory.
using UVMTensor = GenericTensor<UVMAllocator>;

} // namespace tensorhold
