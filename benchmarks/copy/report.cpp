#include "report.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <span>

namespace tensorhold::bench
{
namespace
{

void append(std::span<char> text, std::string_view more)
{
    auto const length = std::strlen(text.data());
    more.copy(text.data() + length, text.size() - length - 1);
}

} // namespace

Report& Report::create()
{
    auto* const memory = mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
    {
        throw std::bad_alloc{};
    }
    return *new (memory) Report;
}

void Report::add(Requirement const& row)
{
    append(mRows,
        fmt::format("| {} | {} | {} | {} | {} | {} |\n", row.measure, row.ours, row.reference, row.peer, row.required,
            row.verdict));
}

void Report::note(std::string_view text)
{
    auto const line = fmt::format("- {}\n", text.substr(0, text.find('\n')));
    if (std::strstr(mNotes.data(), line.c_str()) == nullptr)
    {
        append(mNotes, line);
    }
}

void Report::fail(std::string_view measure, std::string_view reason)
{
    add({.measure = std::string{measure}, .verdict = "failed"});
    note(fmt::format("{}: failed: {}", measure, reason));
    mFailed = true;
}

void Report::print() const
{
    if (mNotes.front() != '\0')
    {
        fmt::print("\n{}", mNotes.data());
    }
    if (mRows.front() != '\0')
    {
        printTableHead(
            "The requirements. Rates are in GB/s.", "Measure | Tensorhold | Reference | Peer | Required | Result");
        fmt::print("{}", mRows.data());
    }
}

void printTableHead(std::string_view caption, std::string_view columns)
{
    std::string rule = "|---|";
    for (auto count = std::count(columns.begin(), columns.end(), '|'); count > 0; --count)
    {
        rule += "---|";
    }
    fmt::print("\n{}\n\n| {} |\n{}\n", caption, columns, rule);
}

std::string formatFigure(std::optional<double> value, int decimals)
{
    return value ? fmt::format("{:.{}f}", *value, decimals) : "-";
}

} // namespace tensorhold::bench
