#include "tensorhold/core/byteSize.h"

#include "core/fail.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

namespace tensorhold
{
namespace
{

std::string_view trimmed(std::string_view text)
{
    constexpr std::string_view kSpace = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
    return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::optional<long double> bytesPerUnit(std::string unit)
{
    std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::tolower(c); });
    if (unit.empty() || unit == "b")
    {
        return 1;
    }
    auto const prefix = std::string_view{"kmgt"}.find(unit.front());
    auto const rest = unit.substr(1);
    if (prefix == std::string_view::npos || !(rest.empty() || rest == "i" || rest == "ib" || rest == "b"))
    {
        return std::nullopt;
    }
    return std::pow(rest == "b" ? 1000.0L : 1024.0L, prefix + 1);
}

} // namespace

std::size_t parseByteSize(std::string_view text)
{
    auto const body = trimmed(text);
    auto const digits = body.substr(0, body.find_first_not_of("0123456789."));
    auto const unit = bytesPerUnit(std::string{trimmed(body.substr(digits.size()))});
    long double count{};
    auto const [end, status] = std::from_chars(digits.begin(), digits.end(), count);
    if (status != std::errc{} || end != digits.end() || !unit || (*unit == 1 && count != std::floor(count)))
    {
        fail("{:?} is not a size: write whole bytes, or a number and a unit such as 512MiB or 1.5GiB", text);
    }
    auto const bytes = std::round(count * *unit);
    constexpr auto kLargest = std::numeric_limits<std::size_t>::max();
    if (bytes > static_cast<long double>(kLargest))
    {
        fail("the size {:?} is above the largest, {} bytes", text, kLargest);
    }
    return static_cast<std::size_t>(bytes);
}

std::string formatByteSize(std::size_t bytes)
{
    constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    if (bytes < kKiB)
    {
        return formatText("{} B", bytes);
    }
    auto count = static_cast<double>(bytes) / kKiB;
    std::size_t unit = 0;
    constexpr auto kRoundsUpToNextUnit = 1023.995;
    for (; count >= kRoundsUpToNextUnit; ++unit)
    {
        count /= kKiB;
    }
    return formatText("{:.2f} {}", count, kUnits[unit]);
}

} // namespace tensorhold
