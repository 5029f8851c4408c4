#include "harness.h"
#include "support/childProcess.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/threads.h"
#include "tensorhold/device/capabilities.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace tensorhold::bench
{
namespace
{

struct Workload
{
    char const* name;
    void (*measure)(Harness&);
    bool needsGpu;
    bool usesTorch;
};

//! The order matters. PyTorch is imported during the first three workloads, which need only one core. The workloads
//! that need all cores come after those that use PyTorch.
constexpr std::array<Workload, 9> kWorkloads{{
    {"link", measureLink, true, false},
    {"blocks", measureBlocks, true, false},
    {"stager", measureStager, true, false},
    {"columns", measureColumns, true, true},
    {"gpu", measureOnGpu, true, true},
    {"host", measureOnHost, false, true},
    {"pageable", measurePageable, true, false},
    {"pinning", measurePinning, true, false},
    {"sizes", measureSizes, true, false},
}};

//! Returns whether there is a GPU.
bool describeMachine()
{
    auto const found = getCapabilities();
    if (found.devices.empty())
    {
        fmt::print("Only the conversion on the host can run, since there is no GPU: {}\n", found.problem);
        return false;
    }
    fmt::print("Copies on {}, with CUDA {}.{} and {} threads.\n", found.devices[0].name, found.cudaVersion / 1000,
        found.cudaVersion % 1000 / 10, getThreadLimit());
    return true;
}

void runRemaining(std::vector<Workload> const& workloads, Harness& harness, unsigned timeoutSeconds)
{
    auto& report = harness.report;
    std::string durations = "Seconds:";
    for (; report.finishedWorkloads < workloads.size(); ++report.finishedWorkloads)
    {
        auto const& workload = workloads[report.finishedWorkloads];
        auto const run = [&]
        {
            if (workload.usesTorch)
            {
                // Cancel the workload's timeout, since waiting for the import has a timeout of its own.
                alarm(0);
                auto const version = harness.torch->waitForVersion();
                report.note(version.empty() ? "PyTorch: skipped, since python3 did not run it." : "PyTorch " + version);
            }
            alarm(timeoutSeconds);
            workload.measure(harness);
        };
        durations += fmt::format(" {} {:.1f},", workload.name, secondsOf(run));
    }
    durations.back() = '.';
    report.note(durations);
}

//! One child runs all workloads. After one that throws, crashes or hangs, a fresh child runs the rest.
void runAll(std::vector<Workload> const& workloads, Report& report, unsigned timeoutSeconds)
{
    std::optional<TorchPeer> torch;
    if (std::any_of(workloads.begin(), workloads.end(), std::mem_fn(&Workload::usesTorch)))
    {
        torch.emplace();
    }
    auto const work = [&]
    {
        // Never destroyed: ending the process is quicker than freeing everything.
        runRemaining(workloads, *new Harness{report, torch ? &*torch : nullptr}, timeoutSeconds);
        alarm(0);
        return "done";
    };
    while (report.finishedWorkloads < workloads.size())
    {
        try
        {
            std::ignore = runInChild(work, timeoutSeconds);
        }
        catch (Error const& error)
        {
            auto const* const name = workloads.at(report.finishedWorkloads++).name;
            fmt::print("\nThe workload {} failed: {}\n", name, error.what());
            report.fail(fmt::format("The workload {}", name), error.what());
        }
    }
}

int runProgram(int argc, char** argv)
{
    std::vector<std::string> names;
    names.reserve(kWorkloads.size());
    for (auto const& workload : kWorkloads)
    {
        names.emplace_back(workload.name);
    }
    unsigned timeoutSeconds = 40;
    CLI::App app{"Measures copies, conversions and pinning beside their peers, and prints Markdown tables."};
    app.add_option("--workloads", names, "The workloads to run, with commas between")
        ->delimiter(',')
        ->check(CLI::IsMember{std::vector{names}});
    app.add_option("--timeout", timeoutSeconds, "Seconds for one workload")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    CLI11_PARSE(app, argc, argv);

    // Children end without flushing, and a run that is cut short should keep what it has printed.
    std::setvbuf(stdout, nullptr, _IONBF, 0);
    DriverKeeper const keeper;
    auto const hasGpu = computeInChild<bool>(describeMachine, timeoutSeconds);
    std::vector<Workload> chosen;
    std::copy_if(kWorkloads.begin(), kWorkloads.end(), std::back_inserter(chosen),
        [&](Workload const& workload)
        { return (hasGpu || !workload.needsGpu) && std::count(names.begin(), names.end(), workload.name) > 0; });
    auto& report = Report::create();
    runAll(chosen, report, timeoutSeconds);
    report.print();
    return report.hasFailed() ? EXIT_FAILURE : EXIT_SUCCESS;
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
        fmt::print(stderr, "copyBenchmark: {}\n", error.what());
        return EXIT_FAILURE;
    }
}
