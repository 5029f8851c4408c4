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
    harness.run({.table = "Pageable memory, GB/s",
        .name = isUp ? "Pageable to GPU" : "GPU to pageable",
        .bytes = Workspace::kBytes,
        .ours = ours,
        .check = [&] { space.checkPlainCopy(ours, to, Workspace::kBytes); },
        .peerName = "cudaMemcpy",
        .peer = byWallClock(
            nullptr, [&] { checkCuda(cudaMemcpy(to.data(), from.data(), Workspace::kBytes, kind), "cudaMemcpy"); }),
        .references = {space.pinnedReference(direction)}});
}

//! `rowBytes` is what is copied of each row.
void runColumns(Harness& harness, std::size_t rowBytes)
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
    harness.run({.table = "Columns of a pinned matrix, GB/s",
        .name = fmt::format("Columns to GPU, {} KiB rows", rowBytes / kKiB),
        .bytes = bytes,
        .ours = ours,
        .check = check,
        .peerName = "PyTorch",
        .peer = harness.torch->sampler(fmt::format("columns {} {}", rows, width)),
        .references = {space.pinnedReference(kTO_GPU)}});
}

} // namespace

void measureLink(Harness& harness)
{
    auto& space = harness.getWorkspace();
    std::string const table = "cudaMemcpyAsync on pinned memory, GB/s";
    for (auto const direction : {kTO_GPU, kFROM_GPU})
    {
        auto const rates = space.getPinnedRates(direction);
        std::string const row = direction == kTO_GPU ? "To GPU" : "From GPU";
        reportFigure(table, row, "Tensorhold's memory", rates.tensorhold);
        reportFigure(table, row, "cudaHostAlloc's memory", rates.cudaHostAlloc);
    }
}

void measureColumns(Harness& harness)
{
    runColumns(harness, 32 * kKiB);
    runColumns(harness, kKiB);
}

void measurePageable(Harness& harness)
{
    harness.getWorkspace().stream->synchronize();
    trimPinned();
    auto const before = getPinnedStats().bytes;
    runPageable(harness, kTO_GPU);
    runPageable(harness, kFROM_GPU);
    auto const staging = getPinnedStats().bytes - before;
    reportFigure(
        "Pinned memory", "Staging held after pageable copies, MiB", kOurs, static_cast<double>(staging) / kMiB);
}

} // namespace tensorhold::bench
