#pragma once

#include "tensorhold/core/log.h"
#include "tensorhold/memory/allocators.h"
#include "tensorhold/memory/memoryPool.h"
#include "tensorhold/tensor/iBuffer.h"

#include <cstddef>
#include <type_traits>
#include <utility>

namespace tensorhold
{
namespace detail
{

template <typename Allocator>
inline constexpr bool kBorrows = false;

template <MemoryType kType>
inline constexpr bool kBorrows<BorrowingAllocator<kType>> = true;

} // namespace detail

//! A buffer that owns memory from an allocator. The memory starts uninitialised, and size 0 allocates nothing.
template <typename Allocator>
class GenericBuffer : public virtual IBuffer
{
public:
    using AllocatorType = Allocator;

    explicit GenericBuffer(DataType type, Allocator allocator = {})
        : GenericBuffer{0, 0, type, std::move(allocator)}
    {
    }

    GenericBuffer(std::size_t size, DataType type, Allocator allocator = {})
        : GenericBuffer{size, size, type, std::move(allocator)}
    {
    }

    //! Leaves `other` empty. Its views stay with it.
    GenericBuffer(GenericBuffer&& other) noexcept
        : mStorage{other.takeStorage()}
        , mType{other.mType}
        , mAllocator{other.shareAllocator()}
    {
        mRootStorage = &mStorage;
    }

    GenericBuffer& operator=(GenericBuffer&& other) noexcept
    {
        if (this != &other)
        {
            detail::logFailure([this] { deallocate(); });
            mStorage = other.takeStorage();
            mType = other.mType;
            mAllocator = other.shareAllocator();
        }
        return *this;
    }

    ~GenericBuffer() override
    {
        detail::logFailure([this] { deallocate(); });
    }

    using IBuffer::data;

    // The first four are final because views read the storage without calling them.

    [[nodiscard]] void* data() final
    {
        return mStorage.size != 0 ? mStorage.address : nullptr;
    }

    [[nodiscard]] void const* data() const final
    {
        return mStorage.size != 0 ? mStorage.address : nullptr;
    }

    [[nodiscard]] std::size_t getCapacity() const final
    {
        return mStorage.capacity;
    }

    [[nodiscard]] DataTypeEnum getDataType() const final
    {
        return mType;
    }

    [[nodiscard]] std::size_t getSize() const override
    {
        return mStorage.size;
    }

    [[nodiscard]] MemoryType getMemoryType() const override
    {
        return mAllocator.getMemoryType();
    }

    [[nodiscard]] int getDevice() const override
    {
        // A stateless allocator knows only the current device, which need not be the one that it allocated on.
        if constexpr (!std::is_empty_v<Allocator> && requires(Allocator const& allocator) { allocator.getDevice(); })
        {
            return mAllocator.getDevice();
        }
        else
        {
            return detail::findDevice(getMemoryType(), mStorage.address);
        }
    }

    //! Frees before it allocates, so growth needs no room for both blocks. If the allocation fails, the buffer is left
    //! empty; borrowed memory is left as it was.
    void resize(std::size_t size) override
    {
        if (size > mStorage.capacity)
        {
            reallocate(size);
        }
        mStorage.size = size;
    }

    void release() override
    {
        deallocate();
    }

protected:
    //! `size` must not be above `capacity`.
    GenericBuffer(std::size_t size, std::size_t capacity, DataType type, Allocator allocator)
        : mStorage{nullptr, 0, 0, common::getDTypeSizeInBits(type) / 8}
        , mType{type}
        , mAllocator{std::move(allocator)}
    {
        mRootStorage = &mStorage;
        if (capacity != 0)
        {
            reallocate(capacity);
        }
        mStorage.size = size;
    }

private:
    void reallocate(std::size_t capacity)
    {
        auto const bytes = detail::toBytes(capacity, mType);
        if constexpr (!detail::kBorrows<Allocator>)
        {
            deallocate();
        }
        mStorage.address = mAllocator.allocate(bytes);
        mStorage.capacity = capacity;
    }

    //! Leaves the buffer empty even if the allocator throws.
    void deallocate()
    {
        auto const old = takeStorage();
        if (old.address != nullptr)
        {
            mAllocator.deallocate(old.address, detail::toBytes(old.capacity, mType));
        }
    }

    detail::Storage takeStorage() noexcept
    {
        return std::exchange(mStorage, {nullptr, 0, 0, mStorage.elementSize});
    }

    //! A copy where there can be one, so that the source of a move can allocate again.
    Allocator shareAllocator() noexcept
    {
        if constexpr (std::is_copy_constructible_v<Allocator>)
        {
            return mAllocator;
        }
        else
        {
            return std::move(mAllocator);
        }
    }

    detail::Storage mStorage;
    DataType mType;
    Allocator mAllocator;
};

//! A buffer in GPU memory that is allocated and freed in the order of a stream.
using DeviceBuffer = GenericBuffer<CudaAllocatorAsync>;
//! A buffer in GPU memory that comes straight from the driver.
using StaticDeviceBuffer = GenericBuffer<CudaAllocator>;
//! A buffer in pageable host memory.
using HostBuffer = GenericBuffer<HostAllocator>;
//! A buffer in pinned memory of its own.
using PinnedBuffer = GenericBuffer<PinnedAllocator>;
//! A buffer in the pool of pinned memory.
using PinnedPoolBuffer = GenericBuffer<PinnedPoolAllocator>;
//! A buffer in managed memory.
using UVMBuffer = GenericBuffer<UVMAllocator>;

} // namespace tensorhold
