// A libFuzzer target for the parser that TENSORHOLD_FUZZ_PARSER names. A parser may throw Error and nothing else, and
// what it accepts must keep its promises.

#include "io/formats/header.h"
#include "io/formats/index.h"
#include "tensorhold/core/error.h"
#include "tensorhold/io/trace.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

namespace
{

using namespace tensorhold;

void require(bool holds)
{
    if (!holds)
    {
        std::abort();
    }
}

void check(io::Header const& header, std::size_t fileBytes)
{
    for (auto const& tensor : header.tensors)
    {
        require(tensor.offset <= fileBytes && tensor.bytes <= fileBytes - tensor.offset);
        require(io::countBytes(tensor.shape, tensor.type) == tensor.bytes);
    }
}

//! A file's bytes must reach a terminal as text.
void checkMessage(std::string_view text)
{
    require(std::ranges::none_of(text, [](char each) { return each >= 0 && each < ' '; }));
    auto const isC1Control = [](unsigned char first, unsigned char second) { return first == 0xC2 && second < 0xA0; };
    require(std::ranges::adjacent_find(text, isC1Control) == text.end());
}

void check(detail::TraceHistory const& history)
{
    checkMessage(history.timeProblem + history.reservedProblem);
    require(
        !history.timeProblem.empty() || std::ranges::is_sorted(history.events, {}, &detail::TraceEvent::microseconds));
    std::size_t calls = 0;
    for (auto const& event : history.events)
    {
        require(event.tag < history.tags.size() && event.stream < history.streams.size());
        if (event.kind == detail::TraceEvent::Kind::kALLOCATE || event.kind == detail::TraceEvent::Kind::kFREE)
        {
            require(event.bytes == history.trace.calls.at(calls++).bytes);
        }
    }
    require(calls == history.trace.calls.size());
}

void parse(std::string_view parser, std::string const& path, std::size_t bytes)
{
    if (parser == "safetensors" || parser == "npy")
    {
        check((parser == "npy" ? io::readNpyHeader : io::readSafetensorsHeader)(io::InputFile{path}), bytes);
    }
    else if (parser == "index")
    {
        auto const index = io::readIndex(io::InputFile{path});
        require(
            std::ranges::all_of(index.fileOf, [&](auto const& entry) { return entry.second < index.files.size(); }));
        require(std::ranges::none_of(
            index.files, [](std::string const& name) { return name.starts_with('/') || name.starts_with("../"); }));
    }
    else
    {
        require(parser == "trace");
        auto const trace = readTrace(path);
        require(std::ranges::all_of(trace.calls,
            [&](TraceCall call)
            { return call.bytes != 0 && call.slot < trace.slotCount && call.stream < trace.streamCount; }));
        // What can be replayed can be drawn, so an Error from here on is a finding.
        [&]() noexcept { check(detail::readTraceHistory(path)); }();
    }
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const* data, std::size_t size)
{
    static char const* const parser = std::getenv("TENSORHOLD_FUZZ_PARSER");
    static int const file = memfd_create("input", 0);
    require(parser != nullptr && ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == static_cast<ssize_t>(size));
    try
    {
        parse(parser, "/proc/self/fd/" + std::to_string(file), size);
    }
    catch (Error const& error)
    {
        checkMessage(error.what());
    }
    return 0;
}
