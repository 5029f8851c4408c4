#pragma once

#include "io/formats/inputFile.h"

#include <cstdint>
#include <functional>

// The one place where the library's JSON parser is compiled.

namespace tensorhold::io
{

inline constexpr std::size_t kLargestJson = 100'000'000;

//! One value of a JSON text. An object or array comes before its contents, and is followed by kEND.
struct JsonEvent
{
    enum class Kind : std::uint8_t
    {
        kOBJECT,
        kARRAY,
        kEND,
        kSTRING,
        kCOUNT, //!< A whole number from 0 to 2^64 - 1.
        kNULL,
        kOTHER
    };

    Kind kind;
    //! The keys that lead to it from the top. An array's items have the key "".
    std::span<std::string const> path;
    std::string_view text{};
    std::uint64_t count{};
};

//! Builds no tree. Throws Error for a fault of syntax, or a depth above 16.
void walkJson(
    InputFile const& file, std::size_t begin, std::size_t end, std::function<void(JsonEvent const&)> const& visit);

//! Throws Error unless `text` is UTF-8.
[[nodiscard]] std::string toJsonString(std::string const& text);

} // namespace tensorhold::io
