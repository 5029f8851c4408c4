#pragma once

#include "core/fail.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

// Messages are plain structs, since both ends are on one host and have compared this version.

namespace tensorhold::detail::sharing
{

inline constexpr std::uint32_t kProtocolVersion = 3;

//! Starts a message with its padding cleared, so that none of this process's memory leaves with it.
template <typename T>
void clear(T& value) noexcept
{
    static_assert(std::is_trivially_copyable_v<T>);
    std::memset(static_cast<void*>(&value), 0, sizeof(T));
}

template <typename T>
[[nodiscard]] std::string pack(T const& value)
{
    static_assert(std::is_trivially_copyable_v<T>);
    return {reinterpret_cast<char const*>(&value), sizeof(T)};
}

//! Takes a `T` off the front of `bytes`.
template <typename T>
[[nodiscard]] T unpack(std::string_view& bytes)
{
    static_assert(std::is_trivially_copyable_v<T>);
    if (bytes.size() < sizeof(T))
    {
        fail("a message has {} bytes where {} are needed", bytes.size(), sizeof(T));
    }
    T value;
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(T));
    bytes.remove_prefix(sizeof(T));
    return value;
}

template <typename T>
[[nodiscard]] T unpack(std::string const& bytes)
{
    std::string_view view{bytes};
    return unpack<T>(view);
}

//! Text in a message. What does not fit is cut off.
template <std::size_t kSize>
struct Text
{
    std::array<char, kSize> characters;

    void set(std::string_view text) noexcept
    {
        characters = {};
        text.copy(characters.data(), kSize);
    }

    [[nodiscard]] std::string_view get() const noexcept
    {
        return {characters.begin(), std::ranges::find(characters, '\0')};
    }
};

} // namespace tensorhold::detail::sharing
