#include "io/traceCells.h"

#include "core/fail.h"
#include "io/messages.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <optional>

namespace tensorhold
{
namespace
{

constexpr auto kNone = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
constexpr std::string_view kAdvice = "use the original log, or format the column as plain whole numbers";

std::string_view trimmed(std::string_view text) noexcept
{
    // Besides spaces, this trims the byte order mark, which joined files have in the middle too, and the end-of-file
    // mark of DOS.
    constexpr std::array<std::string_view, 5> kPadding{" ", "\t", kNoBreakSpace, "\xEF\xBB\xBF", "\x1A"};
    for (auto before = kNone; text.size() != before;)
    {
        before = text.size();
        for (auto const padding : kPadding)
        {
            text.remove_prefix(text.starts_with(padding) ? padding.size() : 0);
            text.remove_suffix(text.ends_with(padding) ? padding.size() : 0);
        }
    }
    return text;
}

bool isDigits(std::string_view text) noexcept
{
    return !text.empty() && text.find_first_not_of(kDigits) == kNone;
}

template <typename Integer>
bool parseWhole(std::string_view text, Integer& value, int base = 10) noexcept
{
    auto const [end, status] = std::from_chars(text.begin(), text.end(), value, base);
    return status == std::errc{} && end == text.end();
}

[[noreturn]] void failSize(std::string_view cell)
{
    fail("the size {} is not a whole number of bytes such as 1048576 or 1,048,576; {}", excerpt(cell), kAdvice);
}

//! The digits of 5.25336576E+08, whose E is at `mark`.
std::string scientificDigits(std::string_view cell, std::size_t mark)
{
    auto exponentText = cell.substr(mark + 1);
    exponentText.remove_prefix(exponentText.starts_with('+') ? 1 : 0);
    std::string digits{cell.substr(0, mark)};
    if (digits.find_first_of(".,") == 1)
    {
        digits.erase(1, 1);
    }
    else if (digits.size() != 1)
    {
        failSize(cell);
    }
    std::size_t exponent = 0;
    if (!isDigits(digits) || !parseWhole(exponentText, exponent))
    {
        failSize(cell);
    }
    if (exponent >= digits.size())
    {
        fail("the size {} has lost its last digits, as in a spreadsheet; {}", excerpt(cell), kAdvice);
    }
    if (digits.find_first_not_of('0', exponent + 1) != kNone)
    {
        failSize(cell);
    }
    return digits.substr(0, exponent + 1);
}

//! The digits of 1,234,567. Empty unless `text` is in groups of three, with one separator throughout.
std::string ungrouped(std::string_view text)
{
    auto const first = text.find_first_not_of(kDigits);
    if (first == 0 || first > 3 || text.front() == '0' || std::string_view{",. '"}.find(text[first]) == kNone)
    {
        return {};
    }
    std::string digits{text.substr(0, first)};
    for (auto start = first + 1; start <= text.size();)
    {
        auto const group = text.substr(start, text.find(text[first], start) - start);
        start += group.size() + 1;
        if (!isDigits(group) || group.size() != 3)
        {
            return {};
        }
        digits += group;
    }
    return digits;
}

//! The cell at `start`, with its quotes, or nothing if they stay open. Moves `start` to the next cell.
std::optional<std::string_view> takeCell(std::string_view row, char delimiter, std::size_t& start) noexcept
{
    auto end = row.find(delimiter, start);
    auto cell = trimmed(row.substr(start, end - start));
    if (cell.starts_with('"'))
    {
        auto close = row.find('"', row.find('"', start) + 1);
        while (close != kNone && row.substr(close).starts_with("\"\""))
        {
            close = row.find('"', close + 2);
        }
        if (close == kNone)
        {
            return std::nullopt;
        }
        end = row.find(delimiter, close);
        cell = trimmed(row.substr(start, end - start));
    }
    start = std::min(end, row.size()) + 1;
    return cell;
}

bool isQuoted(std::string_view cell) noexcept
{
    return cell.starts_with('"') && cell.ends_with('"');
}

} // namespace

bool splitCells(std::string_view row, char delimiter, std::vector<std::string_view>& cells)
{
    cells.clear();
    for (std::size_t start = 0; start <= row.size();)
    {
        auto const cell = takeCell(row, delimiter, start);
        if (!cell)
        {
            return false;
        }
        cells.push_back(isQuoted(*cell) ? trimmed(cell->substr(1, cell->size() - 2)) : *cell);
    }
    while (!cells.empty() && cells.back().empty())
    {
        cells.pop_back();
    }
    return true;
}

std::string readName(std::string_view row, char delimiter, std::size_t index)
{
    std::string_view cell;
    for (std::size_t start = 0, taken = 0; taken <= index; ++taken)
    {
        if (start > row.size())
        {
            return {};
        }
        cell = takeCell(row, delimiter, start).value();
    }
    if (!isQuoted(cell))
    {
        return std::string{cell};
    }
    std::string name;
    for (std::size_t at = 1; at + 1 < cell.size(); at += cell[at] == '"' ? 2 : 1)
    {
        name += cell[at];
    }
    return name;
}

bool isWord(std::string_view cell, std::string_view word) noexcept
{
    return std::equal(cell.begin(), cell.end(), word.begin(), word.end(),
        [](char given, char lower) { return (given >= 'A' && given <= 'Z' ? given - 'A' + 'a' : given) == lower; });
}

std::string excerpt(std::string_view text)
{
    constexpr std::size_t kLongest = 80;
    return io::quote(text, kLongest);
}

std::uint64_t parseHandle(std::string_view cell, std::string_view column)
{
    std::uint64_t handle = 0;
    if (!isWord(cell, "(nil)") && !parseWhole(cell.substr(isWord(cell.substr(0, 2), "0x") ? 2 : 0), handle, 16))
    {
        fail("the {} {} is not a hexadecimal number of 64 bits, such as 0x7f3a00000200; if a spreadsheet changed it, "
             "import the column as text",
            column, excerpt(cell));
    }
    return handle;
}

std::uint64_t parseTime(std::string_view cell)
{
    auto rest = cell;
    auto const take = [&](std::string_view ends, std::uint64_t limit)
    {
        auto const field = rest.substr(0, rest.find_first_of(ends));
        std::uint64_t value = 0;
        bool const isRead = parseWhole(field, value) && value < limit;
        rest.remove_prefix(std::min(field.size() + 1, rest.size()));
        return isRead ? std::optional{value} : std::nullopt;
    };
    auto const hours = take(":", 24);
    auto const minutes = take(":", 60);
    auto const seconds = take(".,:", 60); // Some versions of RMM put a colon before the fraction.
    if (!hours || !minutes || !seconds || !(rest.empty() || isDigits(rest)))
    {
        fail("the time {} is not like 13:05:09.123456", excerpt(cell));
    }
    auto time = (*hours * 60 + *minutes) * 60 + *seconds;
    for (std::size_t place = 0; place < 6; ++place)
    {
        time = time * 10 + (place < rest.size() ? rest[place] - '0' : 0);
    }
    return time;
}

std::string SizeParser::plainDigits(std::string_view cell)
{
    if (auto const mark = cell.find_first_of("eE"); mark != kNone)
    {
        return scientificDigits(cell, mark);
    }
    std::string text{cell};
    // The no-break spaces and the curly apostrophe that French and Swiss settings put between thousands.
    for (auto const wide : std::array<std::string_view, 3>{kNoBreakSpace, "\xE2\x80\xAF", "\xE2\x80\x99"})
    {
        for (auto at = text.find(wide); at != kNone; at = text.find(wide, at))
        {
            text.replace(at, wide.size(), 1, ' ');
        }
    }

    auto const point = text.find_last_of(".,");
    bool const mayHaveDecimals = point != kNone && text[point] != mThousands && text.find(text[point]) == point
        && point + 1 < text.size() && text.find_first_not_of('0', point + 1) == kNone;
    if (mayHaveDecimals)
    {
        if (auto const larger = ungrouped(text); !larger.empty() && mThousands == 0)
        {
            fail("the size {} could be {} or {}; {}", excerpt(cell), text.substr(0, point), larger, kAdvice);
        }
        text.resize(point);
    }
    if (isDigits(text))
    {
        return text;
    }
    auto digits = ungrouped(text);
    if (digits.empty())
    {
        failSize(cell);
    }
    mThousands = text[text.find_first_not_of(kDigits)];
    return digits;
}

std::size_t SizeParser::parse(std::string_view cell)
{
    std::size_t bytes = 0;
    if (!parseWhole(cell, bytes) && !parseWhole(plainDigits(cell), bytes))
    {
        fail("the size {} is above the largest, {} bytes", excerpt(cell), std::numeric_limits<std::size_t>::max());
    }
    return bytes;
}

} // namespace tensorhold
