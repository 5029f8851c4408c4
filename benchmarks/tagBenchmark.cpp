//! What tags and the recorder add to a pool's hit. The time is that of one call: a free, or the allocation after it.

#include "tensorhold/tensorhold.h"

#include <benchmark/benchmark.h>

namespace
{

using namespace tensorhold;

void measureHits(benchmark::State& state)
{
    bool const hasGpu = common::getDeviceCount() > 0;
    DevicePool pool{{.pages = hasGpu ? PageKind::kGPU : PageKind::kHOST}};
    auto const own = hasGpu ? std::make_optional<CudaStream>() : std::nullopt;
    auto const stream = own ? StreamRef{*own} : StreamRef{};
    auto* block = pool.allocate(4 * kKiB, stream);
    while (state.KeepRunningBatch(2))
    {
        pool.free(block, stream);
        block = pool.allocate(4 * kKiB, stream);
    }
}

void untaggedHit(benchmark::State& state)
{
    measureHits(state);
}

void taggedHit(benchmark::State& state)
{
    TagScope const scope{"counted", {.limit = kGiB}};
    measureHits(state);
}

void sleepableHit(benchmark::State& state)
{
    TagScope const scope{"sleepable", {.isSleepable = true, .limit = kGiB}};
    measureHits(state);
}

void recordedHit(benchmark::State& state)
{
    startTrace("/dev/null");
    measureHits(state);
    stopTrace();
}

BENCHMARK(untaggedHit);
BENCHMARK(taggedHit);
BENCHMARK(sleepableHit);
BENCHMARK(recordedHit);

} // namespace
