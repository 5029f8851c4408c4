#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace tensorhold::bench
{

//! One row of the last table.
struct Requirement
{
    std::string measure;
    std::string ours = "-";
    std::string reference = "-";
    std::string peer = "-";
    std::string required = "-";
    std::string verdict;
};

[[nodiscard]] inline std::string verdictOf(bool isMet)
{
    return isMet ? "met" : "short";
}

//! What is printed last. It lies in memory that forked children share, so that it outlives one that crashes.
class Report
{
public:
    //! Lives as long as the process.
    [[nodiscard]] static Report& create();

    void add(Requirement const& row);
    //! Adds a note, unless the report already has it.
    void note(std::string_view text);
    //! Adds a row and a note, and makes the run fail.
    void fail(std::string_view measure, std::string_view reason);
    void print() const;

    [[nodiscard]] bool hasFailed() const noexcept
    {
        return mFailed;
    }

    std::size_t finishedWorkloads{};

private:
    using Text = std::array<char, 32768>; //!< Ends in a zero.

    Text mRows{};
    Text mNotes{};
    bool mFailed{};
};

//! `columns` has ` | ` between its names.
void printTableHead(std::string_view caption, std::string_view columns);

//! "-" for no value.
[[nodiscard]] std::string formatFigure(std::optional<double> value, int decimals);

} // namespace tensorhold::bench
