#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/detail/core/export.h"

#include <cstddef>
#include <cstdint>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

namespace tensorhold
{
namespace detail
{

template <typename T>
void writeListItem(std::ostream& stream, T const& item)
{
    if constexpr (std::is_same_v<T, std::int8_t> || std::is_same_v<T, std::uint8_t>)
    {
        stream << static_cast<int>(item);
    }
    else if constexpr (requires { stream << item; })
    {
        stream << item;
    }
    else
    {
        stream << static_cast<float>(item); // CUDA's narrow floats have no operator<<.
    }
}

template <typename Items>
std::string formatList(Items const& items, std::size_t count)
{
    std::ostringstream stream;
    stream << '(';
    for (std::size_t index = 0; index < count; ++index)
    {
        stream << (index == 0 ? "" : ", ");
        writeListItem(stream, items[index]);
    }
    stream << ')';
    return stream.str();
}

} // namespace detail

namespace common
{

//! `(a, b, c)`, or `()` for no items. 8-bit integers are written as numbers.
template <typename T>
[[nodiscard]] std::string arr2str(T const* items, std::size_t count)
{
    if (items == nullptr && count != 0)
    {
        throw Error{"arr2str: the pointer to " + std::to_string(count) + " items is null"};
    }
    return detail::formatList(items, count);
}

//! Writes a vector as arr2str writes an array.
template <typename T, typename Allocator>
[[nodiscard]] std::string vec2str(std::vector<T, Allocator> const& items)
{
    return detail::formatList(items, items.size());
}

//! `printf` into a string.
[[nodiscard, gnu::format(printf, 1, 2)]] TENSORHOLD_API std::string fmtstr(char const* format, ...);

//! Text that is already formatted passes unchanged.
[[nodiscard]] inline std::string fmtstr(std::string text)
{
    return text;
}

} // namespace common
} // namespace tensorhold
