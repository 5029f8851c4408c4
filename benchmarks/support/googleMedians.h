#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

namespace tensorhold::bench
{

using GoogleRun = benchmark::BenchmarkReporter::Run;

//! Shows Google Benchmark's progress on standard error, and keeps the medians.
class MedianKeeper final : public benchmark::ConsoleReporter
{
public:
    MedianKeeper()
        : ConsoleReporter{OO_None}
    {
        SetOutputStream(&std::cerr);
    }

    void ReportRuns(std::vector<Run> const& runs) override
    {
        ConsoleReporter::ReportRuns(runs);
        std::ranges::copy_if(
            runs, std::back_inserter(medians), [](Run const& run) { return run.aggregate_name == "median"; });
    }

    std::vector<Run> medians;
};

//! Runs the program's Google benchmarks in interleaved repetitions. Returns the median of each that did not fail, in
//! the order of registration. Flags on the command line override those here.
inline std::vector<GoogleRun> runGoogleBenchmarks(int argc, char** argv)
{
    std::vector<std::string> words{argv[0], "--benchmark_repetitions=9", "--benchmark_min_time=0.1",
        "--benchmark_enable_random_interleaving=true", "--benchmark_report_aggregates_only=true"};
    words.insert(words.end(), argv + 1, argv + argc);
    std::vector<char*> arguments(words.size());
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    auto count = static_cast<int>(arguments.size());
    benchmark::Initialize(&count, arguments.data());
    if (benchmark::ReportUnrecognizedArguments(count, arguments.data()))
    {
        std::exit(EXIT_FAILURE);
    }
    MedianKeeper keeper;
    benchmark::RunSpecifiedBenchmarks(&keeper);
    benchmark::Shutdown();
    std::ranges::sort(keeper.medians, {},
        [](GoogleRun const& run) {
            return std::pair{run.family_index, run.per_family_instance_index};
        });
    return keeper.medians;
}

} // namespace tensorhold::bench
