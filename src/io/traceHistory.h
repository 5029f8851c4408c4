#pragma once

#include "io/traceCells.h"
#include "tensorhold/io/trace.h"

#include <optional>
#include <unordered_map>

namespace tensorhold
{

//! Gives each row of a log its time, tag and reserved bytes. A damaged column is noted, and is never an error.
class HistoryBuilder
{
public:
    struct Row
    {
        std::size_t line;
        std::uint64_t stream;
        std::string_view size;
        std::string const& tag;
        // Absent if the log has no such column.
        std::optional<std::string_view> time;
        std::optional<std::string_view> reserved;
    };

    //! Call this for every row, after the row has been added to `trace`. The change in `trace` tells what kind of row
    //! it is.
    void add(Row const& row, Trace const& trace);

    [[nodiscard]] detail::TraceHistory finish(Trace trace) &&;

private:
    [[nodiscard]] std::uint32_t numberOf(std::string const& tag);
    [[nodiscard]] std::uint64_t readTime(std::string_view cell) const;

    detail::TraceHistory mHistory{{}, {}, {""}, {}, {}, {}};
    std::unordered_map<std::string, std::uint32_t> mTags{{"", 0}};
    std::vector<std::size_t> mAllocations; //!< For each slot, the event that last filled it.
    std::size_t mCalls{};
    std::size_t mFailures{};
    SizeParser mSizes;
};

} // namespace tensorhold
