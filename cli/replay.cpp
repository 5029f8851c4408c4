#include "commands.h"
#include "json.h"
#include "replayer.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"
#include "tensorhold/device/capabilities.h"
#include "terminal.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace tensorhold::cli
{
namespace
{

struct Measurement
{
    PoolStats firstPass;
    double firstNsPerCall;
    double nsPerCall; //!< The median of the later passes.

    [[nodiscard]] double footprint() const noexcept
    {
        return static_cast<double>(firstPass.peakReservedBytes) / static_cast<double>(firstPass.peakLiveBytes);
    }
};

Measurement measure(std::string const& path, Trace const& trace, PoolOptions const& options)
{
    Replayer replayer{trace};
    try
    {
        StreamSet const streams{trace.streamCount, options.pages};
        DevicePool pool{options};
        auto const pass = [&, refs = streams.refs().data()]
        {
            auto const nsPerCall
                = replayer.runPass([&](TraceCall const& call) { return pool.allocate(call.bytes, refs[call.stream]); },
                    [&](void* block, TraceCall const& call) { pool.free(block, refs[call.stream]); });
            streams.synchronize();
            return nsPerCall;
        };
        auto const first = pass();
        auto const stats = pool.getStats();
        std::array later{pass(), pass(), pass()};
        std::sort(later.begin(), later.end());
        return {stats, first, later[1]};
    }
    catch (Error const& error)
    {
        auto const line = replayer.failedLine();
        if (line == 0)
        {
            throw Error{fmt::format("{:?}: {}", path, error.what())};
        }
        throw Error{fmt::format("{:?}: line {}: {}; the trace's peak is {} live ({} bytes)", path, line, error.what(),
            formatByteSize(trace.peakLiveBytes), trace.peakLiveBytes)};
    }
}

std::string toJson(std::string const& path, Trace const& trace, Measurement const& result, PageKind pages)
{
    Json const object{
        {"trace", path},
        {"memory", pages == PageKind::kGPU ? "gpu" : "cpu"},
        {"calls", trace.calls.size()},
        {"streams", trace.streamCount},
        {"peak_live_bytes", result.firstPass.peakLiveBytes},
        {"peak_reserved_bytes", result.firstPass.peakReservedBytes},
        {"footprint", result.footprint()},
        {"ns_per_call", result.nsPerCall},
        {"first_pass_ns_per_call", result.firstNsPerCall},
        {"misses", result.firstPass.misses},
        {"pages_created", result.firstPass.pagesCreated},
        {"pages_moved", result.firstPass.pagesMoved},
        {"live_at_end", trace.closingFrees.size()},
        {"unknown_frees", trace.unknownFrees},
        {"failed_allocations", trace.failedAllocations},
        {"empty_calls", trace.emptyCalls},
    };
    return dumpJson(object);
}

std::string toText(std::string const& path, Trace const& trace, Measurement const& result)
{
    auto text = '\n' + printable(path);
    auto const add
        = [&](std::string_view name, std::string const& value) { text += fmt::format("\n  {:<15}{}", name, value); };
    auto const& stats = result.firstPass;
    add("calls",
        fmt::format("{} on {} stream{}", trace.calls.size(), trace.streamCount, trace.streamCount == 1 ? "" : "s"));
    add("peak live", formatByteSize(stats.peakLiveBytes));
    add("peak reserved",
        fmt::format("{}, a footprint of {:.3f}", formatByteSize(stats.peakReservedBytes), result.footprint()));
    add("time", fmt::format("{:.0f} ns a call ({:.0f} in the first pass)", result.nsPerCall, result.firstNsPerCall));
    add("pages", fmt::format("{} created, {} moved", stats.pagesCreated, stats.pagesMoved));
    auto const addSkipped = [&](std::size_t count, std::string_view what)
    {
        if (count > 0)
        {
            add("skipped", fmt::format("{}: {}", what, count));
        }
    };
    addSkipped(trace.unknownFrees, "frees of blocks that the log never allocated, as when it starts mid-run");
    addSkipped(trace.failedAllocations, "allocations that had failed");
    addSkipped(trace.emptyCalls, "calls for no bytes");
    return text;
}

//! Settles where to replay, and says so. Standard output holds nothing but objects under --json.
PageKind choosePages(ReplayOptions const& options)
{
    auto pages = PageKind::kHOST;
    std::string place = "CPU memory";
    if (options.pages != PageKind::kHOST)
    {
        auto const found = getCapabilities();
        if (found.problem.empty())
        {
            pages = PageKind::kGPU;
            place = fmt::format("GPU 0 ({})", printable(found.devices.front().name));
        }
        else if (options.pages)
        {
            throw Error{fmt::format("--memory gpu: no GPU is available: {}. {} Or use --memory cpu.",
                printable(found.problem), found.remedy)};
        }
        else
        {
            place += ", since no GPU is available (`tensorhold doctor` says why)";
        }
    }
    if (options.json)
    {
        printNotice("Replaying on " + place);
    }
    else
    {
        printLine("Replaying on " + place);
    }
    return pages;
}

} // namespace

bool replay(ReplayOptions const& options)
{
    PoolOptions const poolOptions{.pages = choosePages(options), .limit = options.limit};
    bool succeeded = true;
    for (auto const& path : options.traces)
    {
        try
        {
            auto const trace = readTrace(path);
            auto const result = measure(path, trace, poolOptions);
            printLine(options.json ? toJson(path, trace, result, poolOptions.pages) : toText(path, trace, result));
        }
        catch (Error const& error)
        {
            printNotice(error.what());
            succeeded = false;
        }
    }
    return succeeded;
}

} // namespace tensorhold::cli
