#pragma once

#include "tensorhold/core/dataTypeTraits.h"
#include "tensorhold/detail/core/export.h"

#include <cstddef>
#include <memory>
#include <optional>
#include <type_traits>

namespace tensorhold
{

class IBuffer;

namespace detail
{

//! `buffer.data()`, after checking that it holds elements of `type`.
[[nodiscard]] TENSORHOLD_API void* getTypedData(IBuffer& buffer, BufferDataType type);
[[nodiscard]] TENSORHOLD_API void const* getTypedData(IBuffer const& buffer, BufferDataType type);

} // namespace detail

//! The buffer's address as a `T*`, in whichever memory it lies. Throws `std::bad_cast` unless the element types agree.
//! `uint32_t` and `uint64_t` match the signed and the unsigned type of their width, and any pointer matches kINT64.
template <typename T>
[[nodiscard]] T* bufferCast(IBuffer& buffer)
{
    return static_cast<T*>(detail::getTypedData(buffer, TRTDataType<std::remove_cv_t<T>>::value));
}

template <typename T>
[[nodiscard]] T const* bufferCast(IBuffer const& buffer)
{
    return static_cast<T const*>(detail::getTypedData(buffer, TRTDataType<std::remove_cv_t<T>>::value));
}

//! Null for a null handle, else `bufferCast`.
template <typename T, typename Buffer>
[[nodiscard]] auto* bufferCastOrNull(std::shared_ptr<Buffer> const& buffer)
{
    return buffer ? bufferCast<T>(*buffer) : nullptr;
}

template <typename T, typename Buffer>
[[nodiscard]] auto* bufferCastOrNull(std::optional<std::shared_ptr<Buffer>> const& buffer)
{
    return buffer ? bufferCastOrNull<T>(*buffer) : nullptr;
}

//! A span of elements. It owns nothing, and does not follow a resize of the buffer that it was made from.
template <typename T>
class BufferRange
{
public:
    using value_type = T;
    using size_type = std::size_t;
    using reference = T&;
    using const_reference = T const&;
    using pointer = T*;
    using const_pointer = T const*;
    using iterator = pointer;
    using const_iterator = const_pointer;

    BufferRange(T* data, size_type size) noexcept
        : mData{data}
        , mSize{size}
    {
    }

    //! Checks the type as `bufferCast` does. A const buffer needs a const `T`.
    explicit BufferRange(std::conditional_t<std::is_const_v<T>, IBuffer const, IBuffer>& buffer)
        : BufferRange{bufferCast<T>(buffer), buffer.getSize()}
    {
    }

    [[nodiscard]] iterator begin() noexcept
    {
        return mData;
    }

    [[nodiscard]] iterator end() noexcept
    {
        return mData + mSize;
    }

    [[nodiscard]] const_iterator begin() const noexcept
    {
        return mData;
    }

    [[nodiscard]] const_iterator end() const noexcept
    {
        return mData + mSize;
    }

    [[nodiscard]] const_iterator cbegin() const noexcept
    {
        return begin();
    }

    [[nodiscard]] const_iterator cend() const noexcept
    {
        return end();
    }

    [[nodiscard]] size_type size() const noexcept
    {
        return mSize;
    }

    //! Unchecked.
    reference operator[](size_type index) noexcept
    {
        return mData[index];
    }

    const_reference operator[](size_type index) const noexcept
    {
        return mData[index];
    }

private:
    T* mData;
    size_type mSize;
};

} // namespace tensorhold
