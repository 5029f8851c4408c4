#include "commands.h"
#include "replayer.h"
#include "reportPage.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"
#include "tensorhold/io/save.h"
#include "terminal.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

namespace tensorhold::cli
{
namespace
{

//! Gives each event the bytes that a fresh pool of host pages holds after it.
void simulateReserved(std::string const& path, detail::TraceHistory& history)
{
    DevicePool pool{{.pages = PageKind::kHOST, .limit = PoolOptions::kNoLimit}};
    std::vector<std::size_t> afterCalls{0};
    Replayer replayer{history.trace};
    try
    {
        replayer.runPass(
            [&](TraceCall const& call)
            {
                auto* const block = pool.allocate(call.bytes);
                afterCalls.push_back(pool.getStats().reservedBytes);
                return block;
            },
            [&](void* block, TraceCall const& /*call*/)
            {
                pool.free(block);
                afterCalls.push_back(pool.getStats().reservedBytes);
            });
    }
    catch (Error const& error)
    {
        throw Error{fmt::format("{:?}: line {}: cannot work out the reserved memory on host pages: {}", path,
            replayer.failedLine(), error.what())};
    }
    std::size_t calls = 0;
    for (auto& event : history.events)
    {
        calls += event.kind == detail::TraceEvent::Kind::kALLOCATE || event.kind == detail::TraceEvent::Kind::kFREE ? 1
                                                                                                                    : 0;
        event.reservedBytes = afterCalls[calls];
    }
}

//! The file that `path` links to, or else `path`.
std::string followLink(std::string const& path)
{
    std::error_code error;
    auto const target = std::filesystem::canonical(path, error);
    return !error && std::filesystem::is_symlink(path, error) ? target.string() : path;
}

} // namespace

void report(std::string const& path, std::string const& output)
{
    if (std::error_code absent; std::filesystem::equivalent(path, output, absent))
    {
        throw Error{fmt::format("{:?}: that is the trace itself; give -o another name", output)};
    }
    auto history = detail::readTraceHistory(path);

    std::vector<std::string> notes;
    if (!history.reservedProblem.empty())
    {
        simulateReserved(path, history);
        notes.push_back(fmt::format("Reserved memory is simulated, by running the calls through a Tensorhold pool of "
                                    "host pages, which ignores streams: {}.",
            history.reservedProblem));
    }
    if (!history.timeProblem.empty())
    {
        notes.push_back(fmt::format("The axis is the call number: {}.", history.timeProblem));
    }
    if (history.trace.unknownFrees > 0)
    {
        notes.push_back(fmt::format("Live memory leaves out blocks from before the log, which seems to start mid-run. "
                                    "Frees of such blocks: {}.",
            history.trace.unknownFrees));
    }
    detail::replaceFile(followLink(output), makeReportPage(history, std::filesystem::path{path}.filename(), notes));

    printLine(fmt::format("Wrote {}: peak live {}, peak reserved {}", printable(output),
        formatByteSize(history.trace.peakLiveBytes),
        formatByteSize(std::ranges::max(history.events, {}, &detail::TraceEvent::reservedBytes).reservedBytes)));
    std::ranges::for_each(notes, printLine);
}

} // namespace tensorhold::cli
