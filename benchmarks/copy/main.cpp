#include "harness.h"
#include "support/childProcess.h"
#include "tensorhold/core/error.h"
#include "tensorhold/device/capabilities.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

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
bool findGpu()
{
    auto const found = getCapabilities();
    if (found.devices.empty())
    {
        fmt::print(stderr, "Only the conversion on the host can run, since there is no GPU: {}\n", found.problem);
    }
    return !found.devices.empty();
}

//! Lives as long as the process.
Progress& shareProgress()
{
    auto* const memory = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
    {
        throw std::bad_alloc{};
    }
    return *new (memory) Progress;
}

void runRemaining(std::vector<Workload> const& workloads, Harness& harness, unsigned timeoutSeconds)
{
    for (auto& finished = harness.progress.finishedWorkloads; finished < workloads.size(); ++finished)
    {
        auto const& workload = workloads[finished];
        // Cancel the last workload's timeout, since waiting for the import has a timeout of its own.
        alarm(0);
        if (workload.usesTorch && harness.torch->waitForVersion().empty())
        {
            fmt::print(stderr, "PyTorch is skipped: python3 did not run it\n");
        }
        alarm(timeoutSeconds);
        fmt::print(stderr, "{:5.1f} s  {}\n", secondsOf([&] { workload.measure(harness); }), workload.name);
    }
}

//! One child runs all workloads. After one that throws, crashes or hangs, a fresh child runs the rest.
void runAll(std::vector<Workload> const& workloads, Progress& progress, unsigned timeoutSeconds)
{
    std::optional<TorchPeer> torch;
    if (std::any_of(workloads.begin(), workloads.end(), std::mem_fn(&Workload::usesTorch)))
    {
        torch.emplace();
    }
    auto const work = [&]
    {
        // Never destroyed: ending the process is quicker than freeing everything.
        runRemaining(workloads, *new Harness{progress, torch ? &*torch : nullptr}, timeoutSeconds);
        alarm(0);
        return "done";
    };
    while (progress.finishedWorkloads < workloads.size())
    {
        try
        {
            std::ignore = runInChild(work, timeoutSeconds);
        }
        catch (Error const& error)
        {
            progress.fail(workloads.at(progress.finishedWorkloads++).name, error.what());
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
    CLI::App app{"Measures copies, conversions and pinning beside their peers, and prints the results as JSON."};
    app.add_option("--workloads", names, "The workloads to run, with commas between")
        ->delimiter(',')
        ->check(CLI::IsMember{std::vector{names}});
    app.add_option("--timeout", timeoutSeconds, "Seconds for one workload")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    CLI11_PARSE(app, argc, argv);

    DriverKeeper const keeper;
    auto const hasGpu = computeInChild<bool>(findGpu, timeoutSeconds);
    std::vector<Workload> chosen;
    std::copy_if(kWorkloads.begin(), kWorkloads.end(), std::back_inserter(chosen),
        [&](Workload const& workload)
        { return (hasGpu || !workload.needsGpu) && std::count(names.begin(), names.end(), workload.name) > 0; });
    auto& progress = shareProgress();
    runAll(chosen, progress, timeoutSeconds);
    return progress.hasFailed ? EXIT_FAILURE : EXIT_SUCCESS;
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
