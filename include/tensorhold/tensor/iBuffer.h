#pragma once

#include "tensorhold/core/dataType.h"
#include "tensorhold/core/dataTypeTraits.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/memoryType.h"
#include "tensorhold/core/types.h"
#include "tensorhold/detail/core/export.h"
#include "tensorhold/detail/tensor/viewParent.h"
#include "tensorhold/memory/sleep.h"
#include "tensorhold/tensor/bufferCast.h"

#include <cstddef>
#include <iosfwd>
#include <memory>
#include <utility>
#include <vector>

namespace tensorhold
{

class BufferView;

template <typename Allocator>
class GenericBuffer;

namespace detail
{

//! An owner's memory, at a fixed address, so that its views read it without a virtual call.
struct Storage
{
    void* address;
    std::size_t size;
    std::size_t capacity;
    std::size_t elementSize; //!< In bytes. 0 for packed types, which sends views to the virtual functions.
    bool isOpaque{};         //!< The address is not one at which the elements can be read or written.
    std::shared_ptr<void const> const* lease{}; //!< Of a growable or sparse tensor.
};

//! What views see of a subclass that keeps its own state.
inline constexpr Storage kNoStorage{};
inline constexpr Storage kOpaqueStorage{nullptr, 0, 0, 0, true};

//! The bytes that `count` elements take, rounded up. Throws Error if they do not fit in `size_t`.
[[nodiscard]] TENSORHOLD_API std::size_t toBytes(std::size_t count, DataType type);

//! The GPU that holds `address`: the current one if it is null, and -1 for the host's memory types.
[[nodiscard]] TENSORHOLD_API int findDevice(MemoryType type, void const* address);

} // namespace detail

//! A run of elements of one type, in one kind of memory. Sizes, offsets and capacities count elements.
//! Threads may share const access, which includes taking views. `resize` and `release` need exclusive access to the
//! object and, if it owns the memory, to its views.
class TENSORHOLD_API IBuffer
{
public:
    using UniquePtr = std::unique_ptr<IBuffer>;
    using SharedPtr = std::shared_ptr<IBuffer>;
    using UniqueConstPtr = std::unique_ptr<IBuffer const>;
    using SharedConstPtr = std::shared_ptr<IBuffer const>;
    using DataType = tensorhold::DataType;

    IBuffer(IBuffer const&) = delete;
    IBuffer& operator=(IBuffer const&) = delete;
    virtual ~IBuffer() = default;

    //! Null whenever the size is 0, even if capacity remains.
    [[nodiscard]] virtual void* data() = 0;
    [[nodiscard]] virtual void const* data() const = 0;

    //! Null if `data()` is. Throws Error if `index` is above the capacity, or if that element starts inside a byte.
    [[nodiscard]] virtual void* data(std::size_t index);
    [[nodiscard]] virtual void const* data(std::size_t index) const;

    [[nodiscard]] virtual std::size_t getSize() const = 0;
    [[nodiscard]] virtual std::size_t getSizeInBytes() const;
    //! The size that `resize` reaches without reallocating.
    [[nodiscard]] virtual std::size_t getCapacity() const = 0;

    [[nodiscard]] virtual DataTypeEnum getDataType() const = 0;
    [[nodiscard]] virtual char const* getDataTypeName() const;
    [[nodiscard]] static char const* getDataTypeName(DataType type);

    [[nodiscard]] virtual MemoryType getMemoryType() const = 0;
    [[nodiscard]] virtual char const* getMemoryTypeName() const;
    //! The GPU that holds the memory, or -1 for host memory.
    [[nodiscard]] virtual int getDevice() const;

    //! Throws Error, naming `operation`, if `data()` is a multicast address or a list of addresses, or sleeps.
    void checkAccessible(char const* operation) const
    {
        if (mRootStorage->isOpaque) [[unlikely]]
        {
            failOpaque(operation);
        }
        if (detail::isAnyTagAsleep() && getMemoryType() == MemoryType::kGPU) [[unlikely]]
        {
            detail::failIfAsleep(operation, data());
        }
    }

    //! For a graph or another library that has the address. Keeps the present elements of a GrowableTensor backed after
    //! a shrink, and the committed ones of a SparseTensor after its destruction. Null unless this is one of those, or
    //! a view of one.
    [[nodiscard]] std::shared_ptr<void const> keepPages() const noexcept
    {
        return mRootStorage->lease != nullptr ? *mRootStorage->lease : nullptr;
    }

    //! Within the capacity, only the size changes. Beyond it, an owner reallocates to exactly `size` and **loses its
    //! contents**, a view throws Error, and borrowed memory throws `std::bad_alloc`.
    virtual void resize(std::size_t size) = 0;
    //! Makes the size 0. An owner frees its memory.
    virtual void release() = 0;

    //! A view of `size` elements from `offset`. Throws `std::out_of_range` if they pass the buffer's size.
    static UniquePtr slice(ViewParent<IBuffer>&& buffer, std::size_t offset, std::size_t size);
    //! A view of the elements from `offset` on.
    static UniquePtr slice(ViewParent<IBuffer>&& buffer, std::size_t offset);
    //! A view of the whole buffer, which can be resized on its own.
    static UniquePtr view(ViewParent<IBuffer>&& buffer);
    //! Throws Error if `size` is above the buffer's capacity.
    static UniquePtr view(ViewParent<IBuffer>&& buffer, std::size_t size);

    template <detail::PointerToConst<IBuffer> Pointer>
    static UniqueConstPtr slice(Pointer&& buffer, std::size_t offset, std::size_t size)
    {
        return slice({detail::IgnoreConst{}, std::forward<Pointer>(buffer)}, offset, size);
    }

    template <detail::PointerToConst<IBuffer> Pointer>
    static UniqueConstPtr slice(Pointer&& buffer, std::size_t offset)
    {
        return slice({detail::IgnoreConst{}, std::forward<Pointer>(buffer)}, offset);
    }

    template <detail::PointerToConst<IBuffer> Pointer>
    static UniqueConstPtr view(Pointer&& buffer)
    {
        return view({detail::IgnoreConst{}, std::forward<Pointer>(buffer)});
    }

    template <detail::PointerToConst<IBuffer> Pointer>
    static UniqueConstPtr view(Pointer&& buffer, std::size_t size)
    {
        return view({detail::IgnoreConst{}, std::forward<Pointer>(buffer)}, size);
    }

    //! Borrows memory of any kind, which must outlive the result and its views. Throws Error if `size` is above
    //! `capacity`, or if `data` is null and `capacity` is not 0.
    static UniquePtr wrap(void* data, DataType type, std::size_t size, std::size_t capacity);

    static UniquePtr wrap(void* data, DataType type, std::size_t size)
    {
        return wrap(data, type, size, size);
    }

    template <typename T>
    static UniquePtr wrap(T* data, std::size_t size, std::size_t capacity)
    {
        return wrap(data, TRTDataType<T>::value, size, capacity);
    }

    template <typename T>
    static UniquePtr wrap(T* data, std::size_t size)
    {
        return wrap<T>(data, size, size);
    }

    //! The vector must not reallocate while the result is in use.
    template <typename T>
    static UniquePtr wrap(std::vector<T>& vector)
    {
        return wrap<T>(vector.data(), vector.size(), vector.capacity());
    }

    //! The kind of memory at `data`. kCPU where there is no driver.
    [[nodiscard]] static MemoryType memoryType(void const* data);

protected:
    IBuffer() = default;

    //! The bytes that `size` elements take, rounded up. Throws Error if they do not fit in `size_t`.
    [[nodiscard]] std::size_t toBytes(std::size_t size) const;

    //! Makes checkAccessible throw, here and in later views. Only for a subclass that keeps its own state.
    void setOpaque(bool isOpaque) noexcept
    {
        mRootStorage = isOpaque ? &detail::kOpaqueStorage : &detail::kNoStorage;
    }

private:
    [[noreturn]] static void failOpaque(char const* operation);

    template <typename>
    friend class GenericBuffer;
    template <typename>
    friend class ViewParent;
    friend class BufferView;
    friend class GrowableTensor;
    friend class SparseTensor;

    //! This object's memory or, for a view, its root's.
    detail::Storage const* mRootStorage{&detail::kNoStorage};
    //! This object, if it is a view.
    BufferView const* mAsView{};
};

//! Prints the buffer as a tensor with one axis.
TENSORHOLD_API std::ostream& operator<<(std::ostream& stream, IBuffer const& buffer);

} // namespace tensorhold
