#pragma once

#include "tensorhold/core/error.h"

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>

namespace tensorhold
{

//! A signed count or index.
using SizeType32 = std::int32_t;
//! The index of a token in a vocabulary.
using TokenIdType = std::int32_t;

//! Shared objects by name.
template <typename T>
using StringPtrMap = std::unordered_map<std::string, std::shared_ptr<T>>;

//! What a smart pointer, or a reference to one, points to.
template <typename Pointer>
using PointerElementType = typename std::remove_reference_t<Pointer>::element_type;

//! Shares the object without its `const`.
template <typename T>
[[nodiscard]] std::shared_ptr<std::remove_const_t<T>> constPointerCast(std::shared_ptr<T> const& pointer) noexcept
{
    return std::const_pointer_cast<std::remove_const_t<T>>(pointer);
}

//! Takes over the object and its deleter.
template <typename T, typename Deleter>
[[nodiscard]] std::shared_ptr<std::remove_const_t<T>> constPointerCast(std::unique_ptr<T, Deleter>&& pointer)
{
    return std::const_pointer_cast<std::remove_const_t<T>>(std::shared_ptr<T>{std::move(pointer)});
}

//! `value` as an unsigned number. Throws Error if it is negative.
template <std::integral T>
std::make_unsigned_t<T> nonNegative(T value)
{
    if constexpr (std::is_signed_v<T>)
    {
        if (value < 0)
        {
            throw Error{"nonNegative: " + std::to_string(value) + " is below 0"};
        }
    }
    return static_cast<std::make_unsigned_t<T>>(value);
}

} // namespace tensorhold
