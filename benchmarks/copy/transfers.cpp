#include "data.h"
#include "harness.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/memory/pinned.h"

#include <fmt/format.h>

namespace tensorhold::bench
{
namespace
{

void runPageable(Harness& harness, Direction direction)
{
    auto& space = harness.getWorkspace();
    auto const isUp = direction == kTO_GPU;
    auto& from = *(isUp ? space.pageable : space.gpu).source;
    auto& to = *(isUp ? space.gpu : space.pageable).destination;
    auto const source = TensorRef::of(from);
    auto const destination = TensorRef::of(to);
    auto const kind = copyKindOf(from, to);
    auto const ours = byWallClock(space.stream->get(), [&] { copy(source, destination, *space.stream); });
    harness.run({.name = isUp ? "Pageable to GPU" : "GPU to pageable",
        .bytes = Workspace::kBytes,
        .ours = ours,
        .check = [&] { space.checkPlainCopy(ours, to, Workspace::kBytes); },
        .peerName = "cudaMemcpy",
        .peer = byWallClock(
            nullptr, [&] { checkCuda(cudaMemcpy(to.data(), from.data(), Workspace::kBytes, kind), "cudaMemcpy"); }),
        .references = {space.pinnedReference(direction)},
        .required = isUp ? 0.85 : 0.70});
}

//! `rowBytes` is what is copied of each row.
void runColumns(Harness& harness, std::size_t rowBytes, double required)
{
    auto& space = harness.getWorkspace();
    auto const width = rowBytes / sizeof(float);
    auto const rows = Workspace::kBytes / (4 * rowBytes);
    auto const bytes = rows * rowBytes;
    auto const length = static_cast<std::int64_t>(width);
    auto const source = viewOf(*space.pinned.source, DataType::kFLOAT, {rows, 4 * width}).narrow(1, length, length);
    auto const destination = viewOf(*space.gpu.destination, DataType::kFLOAT, {rows, width});
    auto const ours = byWallClock(space.stream->get(), [&] { copy(source, destination, *space.stream); });
    auto const expected = [&](std::size_t index)
    { return elementAt(space.pinned.source->data(), (index / width * 4 + 1) * width + index % width, sizeof(float)); };
    auto const check = [&]
    {
        space.poison(*space.gpu.destination, bytes);
        ours();
        checkElements(space.read(*space.gpu.destination, bytes), rows * width, sizeof(float), expected);
    };
    harness.run({.name = fmt::format("Columns to GPU, {} KiB rows", rowBytes / kKiB),
        .bytes = bytes,
        .ours = ours,
        .check = check,
        .peerName = "PyTorch",
        .peer = harness.torch->sampler(fmt::format("columns {} {}", rows, width)),
        .references = {space.pinnedReference(kTO_GPU)},
        .required = required});
}

} // namespace

void measureLink(Harness& harness)
{
    auto& space = harness.getWorkspace();
    printTableHead("The pinned rate: cudaMemcpyAsync of 1 GiB, in GB/s. The quicker memory is the reference below.",
        "Direction | cudaHostAlloc's memory | Tensorhold's");
    for (auto const direction : {kTO_GPU, kFROM_GPU})
    {
        auto const rates = space.getPinnedRates(direction);
        fmt::print("| {} | {:.1f} | {:.1f} |\n", direction == kTO_GPU ? "To GPU" : "From GPU", rates.cudaHostAlloc,
            rates.tensorhold);
    }
}

void measureColumns(Harness& harness)
{
    printContestHead("A quarter of the columns of a pinned matrix of 1 GiB, in GB/s, against the pinned rate.");
    runColumns(harness, 32 * kKiB, 0.85);
    runColumns(harness, kKiB, 0);
}

void measurePageable(Harness& harness)
{
    constexpr std::size_t kMostStaging = 128 * kMiB;
    harness.getWorkspace().stream->synchronize();
    trimPinned();
    auto const before = getPinnedStats().bytes;
    printContestHead("Pageable memory, 1 GiB, in GB/s, against the pinned rate.");
    runPageable(harness, kTO_GPU);
    runPageable(harness, kFROM_GPU);
    auto const staging = getPinnedStats().bytes - before;
    harness.report.add({.measure = "Staging held after those",
        .ours = formatByteSize(staging),
        .required = "at most 128 MiB",
        .verdict = verdictOf(staging <= kMostStaging)});
}

} // namespace tensorhold::bench
