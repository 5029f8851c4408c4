//! What tags and the recorder add to a pool's hit. The time is that of one call: a free, or the allocation after it.

#include "support/googleMedians.h"
#include "support/results.h"
#include "tensorhold/tensorhold.h"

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

BENCHMARK(untaggedHit)->Name("Without a tag");
BENCHMARK(taggedHit)->Name("Under a tag");
BENCHMARK(sleepableHit)->Name("Under a sleepable tag");
BENCHMARK(recordedHit)->Name("While recording");

} // namespace

int main(int argc, char** argv)
{
    for (auto const& run : bench::runGoogleBenchmarks(argc, argv))
    {
        bench::reportFigure(
            "Nanoseconds a call for a hit", run.run_name.function_name, bench::kOurs, run.GetAdjustedRealTime());
    }
}
