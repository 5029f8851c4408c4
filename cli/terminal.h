#pragma once

#include <string>
#include <string_view>

namespace tensorhold::cli
{

//! `text` with control characters and invalid UTF-8 escaped, so that a terminal shows it and does not obey it.
[[nodiscard]] std::string printable(std::string_view text);

//! Writes a line to standard output at once. Throws std::system_error if it cannot, as on a full disk.
void printLine(std::string_view line);

//! Writes a line to standard error, after the program's name.
void printNotice(std::string_view message);

//! One finding of `doctor`, as a line or, with advice, two.
void printItem(std::string_view name, std::string_view value, std::string_view advice = {});

} // namespace tensorhold::cli
