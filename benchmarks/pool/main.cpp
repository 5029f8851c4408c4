#include "support/childProcess.h"
#include "support/results.h"
#include "tensorhold/core/error.h"
#include "tensorhold/device/device.h"
#include "workloads.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace tensorhold::bench
{
namespace
{

struct Options
{
    std::vector<std::string> traces;
    std::vector<std::string> allocators;
    std::vector<std::string> workloads{"traces", "hits", "kernels", "misses", "threads"};
    unsigned timeoutSeconds = 60;
};

bool contains(std::vector<std::string> const& names, std::string_view name)
{
    return std::find(names.begin(), names.end(), name) != names.end();
}

class Benchmark
{
public:
    explicit Benchmark(Options const& options)
        : mOptions{options}
    {
        mPages = computeInChild<int>(common::getDeviceCount, options.timeoutSeconds) > 0 ? PageKind::kGPU
                                                                                         : PageKind::kHOST;
        for (auto const* const contender : kContenders)
        {
            if (contains(options.allocators, contender->id))
            {
                admit(*contender);
            }
        }
        if (std::ranges::count(mContenders, kRmmPool.module, &Contender::module) > 0)
        {
            auto const getVersion
                = [] { return reinterpret_cast<char const* (*)()>(loadSymbol(kRmmPool.module, "getRmmVersion"))(); };
            attempt("RMM's version", [&] { reportVersion("RMM", getVersion()); });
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
            measure("hits", 1, measureHits);
        }
        if (wants("misses"))
        {
            measure("misses on 32 streams", 32, measureMisses);
            measure("misses on 320 streams", 320, measureMisses);
        }
        if (wants("threads"))
        {
            measure("threads", kThreadCount, [this](Subject const& subject) { measureThreads(subject, mPages); });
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
        if (&contender != &kTensorhold && mPages != PageKind::kGPU)
        {
            fmt::print(stderr, "{} is skipped: it needs a GPU\n", contender.title);
        }
        else if (contender.isPeer() && !std::filesystem::exists(modulePath(contender.module)))
        {
            fmt::print(stderr, "{} is skipped: it was not installed when this was built\n", contender.title);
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
            measure(name, trace.streamCount, [&](Subject const& subject) { replayTrace(subject, trace, name); });
        }
        // Busy streams change nothing for a pool unless there are several.
        if (wants("kernels") && trace.streamCount > 1 && mPages == PageKind::kGPU)
        {
            measure(name + " with kernels", trace.streamCount,
                [&](Subject const& subject) { replayWithKernels(subject, trace, name); });
        }
    }

    void measure(std::string_view name, std::size_t streamCount, std::function<void(Subject const&)> const& workload)
    {
        for (auto const* const contender : mContenders)
        {
            if (contender != &kRawHandle || name == "hits")
            {
                // Never destroyed: ending the process is quicker than freeing everything.
                auto const work = [&] { workload(*new Subject{*contender, streamCount, mPages}); };
                attempt(fmt::format("{}, {}", name, contender->id), work);
            }
        }
    }

    //! Runs `work` in a fresh process, and tells how that went.
    void attempt(std::string_view name, std::function<void()> const& work)
    {
        auto const start = std::chrono::steady_clock::now();
        std::string outcome = "done";
        try
        {
            std::ignore = runInChild(
                [&]
                {
                    work();
                    return outcome;
                },
                mOptions.timeoutSeconds);
        }
        catch (Error const& error)
        {
            std::string_view const reason = error.what();
            outcome = fmt::format("FAILED: {}", reason.substr(0, reason.find('\n')));
            mFailed = true;
        }
        std::chrono::duration<double> const elapsed = std::chrono::steady_clock::now() - start;
        fmt::print(stderr, "{:5.1f} s  {}: {}\n", elapsed.count(), name, outcome);
    }

    Options const& mOptions;
    DriverKeeper mKeeper;
    PageKind mPages{};
    std::vector<Contender const*> mContenders;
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
    CLI::App app{"Measures DevicePool and its peers, each in a fresh process, and prints the results as JSON."};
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
