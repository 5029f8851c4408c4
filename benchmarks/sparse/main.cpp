// Times the commits and decommits of sparse tensors beside the bare driver calls, and a kernel that reads one.
//
//     sparseBenchmark [COMMITTED_PAGES]

#include "sparse/barePages.h"
#include "sparse/kernels.h"
#include "support/results.h"
#include "tensorhold/tensorhold.h"

#include <fmt/format.h>

#include <algorithm>

namespace tensorhold::bench
{
namespace
{

constexpr std::size_t kReadBytes = 8 * kGiB;

struct Samples
{
    std::vector<double> values;

    //! Adds the time that `call` takes, in `Unit` of seconds.
    template <typename Unit = std::micro, typename Call>
    void time(Call const& call)
    {
        auto const start = std::chrono::steady_clock::now();
        call();
        values.push_back(std::chrono::duration<double, Unit>{std::chrono::steady_clock::now() - start}.count());
    }
};

Shape rowsOf(std::size_t rows, std::size_t bytes)
{
    return {2, {static_cast<std::int64_t>(rows), static_cast<std::int64_t>(bytes)}};
}

void measureCommitUnderKernel(bool fillsDevice)
{
    SparseTensor const tensor{rowsOf(64, kGiB), DataType::kUINT8};
    Samples ours;
    bool keptRunning = true;
    for (int round = 0; round < 9; ++round)
    {
        auto const row = TensorRef::of(tensor).select(0, std::int64_t{7} * round);
        startSpinning(std::chrono::milliseconds{100}, fillsDevice);
        ours.time<std::milli>([&] { commit(row); });
        keptRunning = finishSpinning() && keptRunning;
        decommit(row);
        DevicePool::forDevice(0).trim(); // Each round takes its pages from the driver.
    }
    std::string const row = fillsDevice ? "Under a kernel that fills every SM" : "Under a kernel of one block";
    if (!keptRunning)
    {
        fmt::print(stderr, "{}: no figure, since the kernel had ended when a commit returned\n", row);
        return;
    }
    reportSamples("Milliseconds to commit 1 GiB of 64", row, kOurs, ours.values);
}

//! `bareZeroed` is for the same driver calls as `bare`, and a memset with the wait for it.
void reportBesideBare(char const* row, Samples const& ours, Samples const& bare, Samples const& bareZeroed = {})
{
    std::string const table = "Microseconds for one page of 2 MiB";
    reportSamples(table, row, kOurs, ours.values);
    reportSamples(table, row, "Driver calls", bare.values);
    if (!bareZeroed.values.empty())
    {
        reportSamples(table, row, "Driver calls and zeroing", bareZeroed.values);
    }
}

void measureSinglePages(std::size_t committed)
{
    // The measured pages are holes, one after each run of committed pages.
    constexpr std::size_t kHoles = 200;
    auto const run = static_cast<std::int64_t>((committed + kHoles - 1) / kHoles);
    SparseTensor const tensor{rowsOf(kHoles * (run + 1), kPage), DataType::kUINT8, MemoryType::kGPU, 0, kPage};
    auto const runs = TensorRef::of(tensor).reshape(ITensor::makeShape({kHoles, run + 1, kPage}));
    auto const holeAt
        = [&](std::size_t hole) { return runs.select(1, run).select(0, static_cast<std::int64_t>(hole)); };
    commit(runs.narrow(1, 0, run));
    CALL_DRIVER(cuStreamSynchronize, nullptr);

    BarePages bare{2 * kHoles};
    Samples commits;
    Samples bareCommits;
    Samples bareZeroedCommits;
    for (std::size_t hole = 0; hole < kHoles; ++hole)
    {
        commits.time([&] { commit(holeAt(hole)); });
        bareCommits.time([&] { bare.commit(kHoles + hole); });
        bareZeroedCommits.time([&] { bare.commit(hole), bare.zero(hole); });
    }
    reportBesideBare("Committing", commits, bareCommits, bareZeroedCommits);

    Samples decommits;
    Samples bareDecommits;
    for (std::size_t hole = 0; hole < kHoles; ++hole)
    {
        decommits.time([&] { decommit(holeAt(hole)); });
        bareDecommits.time([&] { bare.decommit(hole); });
        bare.decommit(kHoles + hole);
    }
    reportBesideBare("Decommitting", decommits, bareDecommits);

    // A decommit leaves its page mapped in the pool. Here each commit is at a new place, and so pays for the move.
    DevicePool::forDevice(0).trim();
    Samples turns;
    Samples bareTurns;
    Samples bareZeroedTurns;
    for (std::size_t hole = 0; hole < kHoles; ++hole)
    {
        turns.time([&] { commit(holeAt(hole)), decommit(holeAt(hole)); });
        bareTurns.time([&] { bare.commit(kHoles + hole), bare.decommit(kHoles + hole); });
        bareZeroedTurns.time([&] { bare.commit(hole), bare.zero(hole), bare.decommit(hole); });
    }
    reportBesideBare("The two in turn", turns, bareTurns, bareZeroedTurns);
}

void measureReading(std::optional<std::size_t> pageBytes)
{
    SparseTensor const tensor{rowsOf(8, kReadBytes), DataType::kUINT8, MemoryType::kGPU, 0, pageBytes};
    auto const row = TensorRef::of(tensor).select(0, 1);
    commit(row);
    auto const ordinary = BufferManager::gpuSync(kReadBytes, DataType::kUINT8);
    fill(TensorRef::of(*ordinary), 0);
    CALL_DRIVER(cuStreamSynchronize, nullptr);
    Samples ours;
    Samples theirs;
    for (int round = 0; round < 21; ++round)
    {
        ours.values.push_back(measureReadRate(row.data, kReadBytes));
        theirs.values.push_back(measureReadRate(ordinary->data(), kReadBytes));
    }
    std::string const table = "A kernel reading 8 GiB, GB/s";
    std::string const pages = pageBytes ? "Pages of 2 MiB" : "Pages of the default size";
    reportSamples(table, pages, kOurs, ours.values);
    reportSamples(table, pages, "cuMemAlloc", theirs.values);
}

void run(std::size_t committed)
{
    std::size_t available{};
    if (std::size_t total{}; common::getDeviceCount() != 0)
    {
        common::setDevice(0);
        CALL_DRIVER(cuMemGetInfo, &available, &total);
    }
    if (auto const needed = std::max(committed * kPage, 2 * kReadBytes) + 2 * kGiB; available < needed)
    {
        fmt::print(stderr, "The benchmark of sparse tensors is skipped: it needs {} of free GPU memory\n",
            formatByteSize(needed));
        return;
    }
    bool const hasKernels = canLaunchKernels();
    if (!hasKernels)
    {
        fmt::print(stderr, "The measures that need a kernel are skipped: the CUDA runtime cannot launch one\n");
    }
    if (hasKernels)
    {
        measureCommitUnderKernel(false);
        measureCommitUnderKernel(true);
        for (auto const pageBytes : {std::optional<std::size_t>{}, std::optional{kPage}})
        {
            measureReading(pageBytes);
            DevicePool::forDevice(0).trim();
        }
    }
    measureSinglePages(committed);
}

} // namespace
} // namespace tensorhold::bench

int main(int count, char** arguments)
{
    try
    {
        tensorhold::bench::run(count > 1 ? std::stoul(arguments[1]) : 20'000);
        return EXIT_SUCCESS;
    }
    catch (std::exception const& error)
    {
        fmt::print(stderr, "sparseBenchmark: {}\n", error.what());
        return EXIT_FAILURE;
    }
}
