#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The text of a log's rows and cells. Errors give the value and the cause: the caller adds the file and the line.

namespace tensorhold
{

//! Cuts a CSV row into views of its cells, without the spaces and quotes around them, and drops empty cells at its
//! end. False if a quote is still open, so that the row goes on in the next line.
bool splitCells(std::string_view row, char delimiter, std::vector<std::string_view>& cells);

//! Returns cell `index` of a row that splitCells accepts. Text in quotes keeps its spaces, and `""` there is one quote.
[[nodiscard]] std::string readName(std::string_view row, char delimiter, std::size_t index);

//! Compares `cell` with `word`, ignoring the cell's letter case. `word` must be in lower case.
[[nodiscard]] bool isWord(std::string_view cell, std::string_view word) noexcept;

//! The start of `text`, quoted and escaped for a message.
[[nodiscard]] std::string excerpt(std::string_view text);

//! Reads a pointer or a stream: hexadecimal with or without 0x, or `(nil)`.
[[nodiscard]] std::uint64_t parseHandle(std::string_view cell, std::string_view column);

//! Reads a time of day, such as 13:05:09.123456, in microseconds.
[[nodiscard]] std::uint64_t parseTime(std::string_view cell);

//! Reads one file's sizes as programs and spreadsheets write them, wherever the exact number is certain.
class SizeParser
{
public:
    [[nodiscard]] std::size_t parse(std::string_view cell);

private:
    [[nodiscard]] std::string plainDigits(std::string_view cell);

    char mThousands{}; //!< The separator that earlier sizes used, which settles whether 512.000 is 512.
};

} // namespace tensorhold
