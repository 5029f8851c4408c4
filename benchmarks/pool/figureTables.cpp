#include "results.h"

#include <fmt/format.h>

#include <functional>

namespace tensorhold::bench
{
namespace
{

struct Column
{
    std::string heading;
    Run const* run;
    std::function<std::string(Figures const&)> cell;
};

Column single(std::string const& heading, Run const& run, Figure figure, int decimals)
{
    return {heading, &run, [=](Figures const& figures) { return fmt::format("{:.{}f}", figures[figure], decimals); }};
}

//! Formats two figures as "first (later)".
std::string pair(Figures const& figures, Figure first, Figure later, int decimals)
{
    return fmt::format("{:.{}f} ({:.{}f})", figures[first], decimals, figures[later], decimals);
}

Column footprints(std::string const& heading, Run const& run)
{
    return {heading, &run, [](Figures const& figures) { return pair(figures, kFIRST_FOOTPRINT, kFINAL_FOOTPRINT, 3); }};
}

//! One row for each contender that has a figure. Prints nothing if none has.
void printTable(std::string_view caption, std::vector<Column> const& columns)
{
    std::string rows;
    for (auto const* const contender : kContenders)
    {
        auto row = fmt::format("| {} |", contender->title);
        bool hasFigure = false;
        for (auto const& column : columns)
        {
            auto const found = column.run->figures.find(contender);
            hasFigure |= found != column.run->figures.end();
            row += fmt::format(" {} |", found != column.run->figures.end() ? column.cell(found->second) : "-");
        }
        rows += hasFigure ? row + '\n' : "";
    }
    std::string headings = "| Allocator |";
    std::string rule = "|---|";
    for (auto const& column : columns)
    {
        headings += fmt::format(" {} |", column.heading);
        rule += "---|";
    }
    if (!rows.empty())
    {
        fmt::print("\n{}\n\n{}\n{}\n{}", caption, headings, rule, rows);
    }
}

void printSlowPaths(Results const& results)
{
    std::string rows;
    for (auto const* const runs : {&results.traces, &results.kernels})
    {
        for (auto const& run : *runs)
        {
            if (auto const found = run.figures.find(&kTensorhold); found != run.figures.end())
            {
                auto const& figures = found->second;
                rows += fmt::format("| {} | {} | {} | {} |\n", run.name, pair(figures, kFIRST_MISSES, kLATER_MISSES, 0),
                    pair(figures, kFIRST_CREATED, kLATER_CREATED, 0), pair(figures, kFIRST_MOVED, kLATER_MOVED, 0));
            }
        }
    }
    if (!rows.empty())
    {
        fmt::print("\nTensorhold's slow paths in the first pass (and in a later pass):\n\n"
                   "| Trace | Misses | Pages created | Pages moved |\n|---|---|---|---|\n{}",
            rows);
    }
}

} // namespace

void printFigures(Results const& results)
{
    fmt::print("\n## The pool on {}\n", results.machine);
    std::vector<Column> footprintColumns;
    std::vector<Column> timeColumns;
    for (auto const& run : results.traces)
    {
        footprintColumns.push_back(footprints(run.name, run));
        timeColumns.push_back(single(run.name, run, kNS_PER_CALL, 0));
    }
    printTable(
        "Footprint, as peak reserved over peak live bytes, in the first pass (and after six):", footprintColumns);
    printTable("Nanoseconds a call, slow paths included, as the median of five later passes:", timeColumns);
    printTable("Nanoseconds a call for a hit (free, then allocate, on one stream):",
        {single("16 small blocks", results.hits, kHIT_NS, 1), single("16 large blocks", results.hits, kLARGE_HIT_NS, 1),
            single("16 among 100,000", results.hits, kCROWDED_HIT_NS, 1),
            single("All 100,000 at random", results.hits, kSCATTERED_HIT_NS, 1),
            single("Among 100,000 holes", results.hits, kHOLED_HIT_NS, 1)});
    for (auto const& run : results.kernels)
    {
        printTable(fmt::format("{}, each writing one whole block, up to the final synchronisation:", run.name),
            {footprints("Footprint (after six passes)", run), single("First pass, ms", run, kFIRST_MS, 0),
                single("Later pass, ms", run, kLATER_MS, 0)});
    }
    printTable(fmt::format("{} threads, each on its own stream:", kThreadCount),
        {single("Million calls a second", results.threads, kMILLION_CALLS_PER_SECOND, 2)});
    printSlowPaths(results);
}

} // namespace tensorhold::bench
