#include "results.h"
#include "support/childProcess.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"
#include "tensorhold/device/capabilities.h"
#include "tensorhold/device/device.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <thread>

namespace tensorhold::bench
{
namespace
{

struct Options
{
    std::vector<std::string> traces;
    std::vector<std::string> allocators;
    std::vector<std::string> workloads{"traces", "hits", "kernels", "threads"};
    unsigned timeoutSeconds = 60;
};

bool contains(std::vector<std::string> const& names, std::string_view name)
{
    return std::find(names.begin(), names.end(), name) != names.end();
}

std::string describeMachine()
{
    auto const found = getCapabilities();
    auto const cores = std::thread::hardware_concurrency();
    if (found.devices.empty())
    {
        return fmt::format("host pages, with {} CPU cores and no GPU: {}", cores, found.problem);
    }
    return fmt::format("{} ({}), with {} for CUDA {}.{} and {} CPU cores", found.devices[0].name,
        formatByteSize(found.devices[0].totalBytes), std::filesystem::path{found.libraryPath}.filename().string(),
        found.cudaVersion / 1000, found.cudaVersion % 1000 / 10, cores);
}

class Benchmark
{
public:
    explicit Benchmark(Options const& options)
        : mOptions{options}
    {
        mResults.machine = runInChild(describeMachine, options.timeoutSeconds);
        mResults.onGpu = computeInChild<int>(common::getDeviceCount, options.timeoutSeconds) > 0;
        mPages = mResults.onGpu ? PageKind::kGPU : PageKind::kHOST;
        fmt::print(stderr, "Measuring on {}\n", mResults.machine);
        for (auto const* const contender : kContenders)
        {
            if (contains(options.allocators, contender->id))
            {
                admit(*contender);
            }
        }
    }

    //! Returns whether every allocator that started also finished.
    bool run()
    {
        if (wants("traces") || wants("kernels"))
        {
            for (auto const& path : mOptions.traces)
            {
                measureTrace(path);
            }
        }
        if (wants("hits"))
        {
            measure(mResults.hits, 1, measureHits);
        }
        if (wants("threads"))
        {
            measure(mResults.threads, kThreadCount,
                [this](Subject const& subject) { return measureThreads(subject, mPages); });
        }
        printFigures(mResults);
        if (mResults.onGpu)
        {
            printRequirements(mResults);
        }
        fmt::print("\n");
        for (auto const& note : mResults.notes)
        {
            fmt::print("- {}\n", note);
        }
        return !mFailed;
    }

private:
    [[nodiscard]] bool wants(std::string_view workload) const
    {
        return contains(mOptions.workloads, workload);
    }

    void admit(Contender const& contender)
    {
        if (&contender != &kTensorhold && !mResults.onGpu)
        {
            mResults.notes.push_back(fmt::format("{}: skipped, since it needs a GPU.", contender.title));
        }
        else if (contender.isPeer() && !std::filesystem::exists(modulePath(contender.module)))
        {
            mResults.notes.push_back(
                fmt::format("{}: skipped, since it is not installed or its module did not build.", contender.title));
        }
        else
        {
            mContenders.push_back(&contender);
        }
    }

    void measureTrace(std::filesystem::path const& path)
    {
        auto const trace = readTrace(path);
        auto const name = (path.extension() == ".gz" ? path.stem() : path).stem().string();
        if (wants("traces"))
        {
            measure(mResults.traces.emplace_back(Run{name, trace.streamCount > 1}), trace.streamCount,
                [&](Subject const& subject) { return replayTrace(subject, trace); });
        }
        // Busy streams change nothing for a pool unless there are several.
        if (!wants("kernels") || trace.streamCount == 1)
        {
            return;
        }
        if (!mResults.onGpu)
        {
            mResults.notes.push_back(name + " with kernels: skipped, since it needs a GPU.");
            return;
        }
        measure(mResults.kernels.emplace_back(Run{name + " with kernels", true}), trace.streamCount,
            [&](Subject const& subject) { return replayWithKernels(subject, trace); });
    }

    void measure(Run& run, std::size_t streamCount, std::function<Figures(Subject const&)> const& workload)
    {
        for (auto const* const contender : mContenders)
        {
            if (contender == &kRawHandle && &run != &mResults.hits)
            {
                continue;
            }
            auto const start = std::chrono::steady_clock::now();
            std::string outcome = "done";
            try
            {
                // Never destroyed: ending the process is quicker than freeing everything.
                auto const work = [&] { return workload(*new Subject{*contender, streamCount, mPages}); };
                run.figures.emplace(contender, computeInChild<Figures>(work, mOptions.timeoutSeconds));
            }
            catch (Error const& error)
            {
                std::string_view const reason = error.what();
                outcome = fmt::format("failed: {}", reason.substr(0, reason.find('\n')));
                mResults.notes.push_back(fmt::format("{}, {}: {}", contender->title, run.name, outcome));
                mFailed = true;
            }
            std::chrono::duration<double> const elapsed = std::chrono::steady_clock::now() - start;
            fmt::print(stderr, "{:5.1f} s  {}, {}: {}\n", elapsed.count(), run.name, contender->id, outcome);
        }
    }

    Options const& mOptions;
    DriverKeeper mKeeper;
    PageKind mPages{};
    std::vector<Contender const*> mContenders;
    Results mResults;
    bool mFailed{};
};

std::vector<std::string> shippedTraces()
{
    std::vector<std::string> paths;
    for (auto const& entry : std::filesystem::directory_iterator{"traces"})
    {
        if (entry.path().extension() == ".gz")
        {
            paths.push_back(entry.path());
        }
    }
    std::sort(paths.begin(), paths.end());
    return paths;
}

int runProgram(int argc, char** argv)
{
    Options options;
    for (auto const* const contender : kContenders)
    {
        options.allocators.emplace_back(contender->id);
    }
    CLI::App app{"Measures DevicePool and its peers, each in a fresh process, and prints Markdown tables."};
    app.add_option("traces", options.traces, "Logs in RMM's format. By default traces/*.gz");
    auto const addChoice = [&](char const* flag, std::vector<std::string>& names, char const* help)
    {
        app.add_option(flag, names, help)
            ->delimiter(',')
            ->allow_extra_args(false)
            ->check(CLI::IsMember{std::vector{names}});
    };
    addChoice("--only", options.allocators, "The allocators to measure, with commas between");
    addChoice("--workloads", options.workloads, "The workloads to run, with commas between");
    app.add_option("--timeout", options.timeoutSeconds, "Seconds for one allocator on one workload")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    CLI11_PARSE(app, argc, argv);
    if (options.traces.empty() && (contains(options.workloads, "traces") || contains(options.workloads, "kernels")))
    {
        options.traces = shippedTraces();
    }
    return Benchmark{options}.run() ? EXIT_SUCCESS : EXIT_FAILURE;
}

} // namespace
} // namespace tensorhold::bench

int main(int argc, char** argv)
{
    try
    {
        return tensorhold::bench::runProgram(argc, argv);
    }
    catch (std::exception const& error)
    {
        fmt::print(stderr, "poolBenchmark: {}\n", error.what());
        return EXIT_FAILURE;
    }
}
