//! Whether time and memory grow linearly. Each runs at a usual count and at ten times that, and gives the time, the
//! host's heap and the pool's reserved bytes for each item, which should then be alike.

#include "support/googleMedians.h"
#include "support/results.h"
#include "tensorhold/tensorhold.h"

#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <list>
#include <random>

namespace
{

using namespace tensorhold;

std::size_t heapBytes()
{
    auto const heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

//! `run` does the work for `count` items, and calls `atPeak(pool)` while all of them live.
template <typename Run>
void measureScaling(benchmark::State& state, Run const& run)
{
    if (common::getDeviceCount() == 0)
    {
        state.SkipWithError("needs a GPU");
        return;
    }
    run(1, [](DevicePool const&) {}); // CUDA starts here.
    auto const count = static_cast<std::size_t>(state.range());
    double heap = 0;
    double reserved = 0;
    while (state.KeepRunningBatch(state.range()))
    {
        state.PauseTiming();
        DevicePool::forDevice(0).trim();
        state.ResumeTiming();
        auto const before = static_cast<double>(heapBytes());
        run(count,
            [&](DevicePool const& pool)
            {
                heap = static_cast<double>(heapBytes()) - before;
                reserved = static_cast<double>(pool.getStats().reservedBytes);
            });
    }
    state.counters["heap bytes each"] = heap / static_cast<double>(count);
    state.counters["reserved bytes each"] = reserved / static_cast<double>(count);
}

//! Small blocks of random sizes, freed in random order.
void blocks(benchmark::State& state)
{
    std::vector<void*> all;
    all.reserve(static_cast<std::size_t>(state.range())); // Here, so that it does not count as the pool's.
    measureScaling(state,
        [&](std::size_t count, auto const& atPeak)
        {
            std::minstd_rand random{count};
            DevicePool pool;
            CudaStream const stream;
            all.resize(count);
            std::ranges::generate(all, [&] { return pool.allocate(1 + random() % (4 * kKiB), stream); });
            atPeak(pool);
            std::ranges::shuffle(all, random);
            std::ranges::for_each(all, [&](void* block) { pool.free(block, stream); });
        });
}

//! Live streams, which take turns at replacing a small and a large block of their own.
void streams(benchmark::State& state)
{
    measureScaling(state,
        [](std::size_t count, auto const& atPeak)
        {
            std::minstd_rand random{count};
            DevicePool pool;
            std::vector<CudaStream> const all(count);
            std::vector<std::array<void*, 2>> owned(count);
            for (std::size_t turn = 0; turn < 16 * count; ++turn)
            {
                auto const& stream = all[turn % count];
                auto& [small, large] = owned[turn % count];
                pool.free(small, stream);
                pool.free(large, stream);
                small = pool.allocate(1 + random() % (64 * kKiB), stream);
                large = pool.allocate(kMiB + 1 + random() % (4 * kMiB), stream);
            }
            atPeak(pool);
        });
}

//! Streams that each allocate, free and end.
void briefStreams(benchmark::State& state)
{
    measureScaling(state,
        [](std::size_t count, auto const& atPeak)
        {
            DevicePool pool;
            for (std::size_t index = 0; index < count; ++index)
            {
                CudaStream const stream;
                pool.free(pool.allocate(4 * kMiB, stream), stream);
            }
            atPeak(pool);
        });
}

//! Each is a GPU tensor, a view of it, and a tensor from the pinned pool.
void tensors(benchmark::State& state)
{
    measureScaling(state,
        [](std::size_t count, auto const& atPeak)
        {
            BufferManager const manager;
            auto const shape = ITensor::makeShape({4, 64});
            std::vector<ITensor::SharedPtr> all;
            for (std::size_t index = 0; index < count; ++index)
            {
                all.push_back(ITensor::slice(ITensor::SharedPtr{manager.gpu(shape, DataType::kFLOAT)}, 1));
                all.push_back(BufferManager::pinnedPool(shape, DataType::kFLOAT));
            }
            atPeak(DevicePool::forDevice(0));
        });
}

//! Growable tensors under one tag, which grow twice, sleep and wake.
void growables(benchmark::State& state)
{
    measureScaling(state,
        [](std::size_t count, auto const& atPeak)
        {
            DevicePool pool;
            TagScope const scope{"scaling", {.isSleepable = true}};
            std::list<GrowableTensor> all;
            while (all.size() < count)
            {
                all.emplace_back(ITensor::makeShape({1}), ITensor::makeShape({1 << 26}), DataType::kUINT8, pool);
            }
            for (auto const size : {4 * kMiB, 6 * kMiB})
            {
                std::ranges::for_each(all, [size](ITensor& tensor) { tensor.resize(size); });
            }
            sleepTag("scaling", SleepContents::kDROP);
            wakeTag("scaling");
            atPeak(pool);
        });
}

//! Tensors of 4 KiB, from a file to the GPU.
void loadedTensors(benchmark::State& state)
{
    auto const path
        = std::filesystem::temp_directory_path() / ("tensorhold-" + std::to_string(getpid()) + ".safetensors");
    std::vector<float> values(1024);
    std::vector<NamedTensor> stored;
    for (std::int64_t index = 0; index < state.range(); ++index)
    {
        stored.push_back({std::to_string(index), TensorRef::of(values.data(), DataType::kFLOAT, Shape{1, {1024}})});
    }
    saveSafetensors(stored, path);
    measureScaling(state,
        [&](std::size_t /*count*/, auto const& atPeak)
        {
            auto const loaded = Checkpoint{path}.load({}, MemoryType::kGPU);
            atPeak(DevicePool::forDevice(0));
        });
    std::filesystem::remove(path);
}

template <std::int64_t kUsual>
void atTwoCounts(benchmark::internal::Benchmark* measure)
{
    measure->Arg(kUsual)->Arg(10 * kUsual)->UseRealTime()->Repetitions(3);
}

BENCHMARK(blocks)->Name("100,000 small blocks")->Apply(atTwoCounts<100'000>);
BENCHMARK(streams)->Name("32 live streams")->Apply(atTwoCounts<32>);
BENCHMARK(briefStreams)->Name("1,000 streams that allocate and end")->Apply(atTwoCounts<1'000>);
BENCHMARK(tensors)->Name("10,000 tensors")->Apply(atTwoCounts<10'000>);
BENCHMARK(growables)->Name("100 growable tensors")->Apply(atTwoCounts<100>);
BENCHMARK(loadedTensors)->Name("1,000 loaded tensors")->Apply(atTwoCounts<1'000>);

} // namespace

int main(int argc, char** argv)
{
    for (auto const& run : bench::runGoogleBenchmarks(argc, argv))
    {
        auto const report = [&](char const* table, double value)
        {
            bench::reportFigure(table, run.run_name.function_name,
                run.per_family_instance_index == 0 ? "At that count" : "At ten times the count", value);
        };
        report("Microseconds for an item", run.GetAdjustedRealTime() / 1e3);
        report("Bytes of the host's heap for an item", run.counters.at("heap bytes each"));
        report("Kilobytes that the pool reserves for an item", run.counters.at("reserved bytes each") / 1e3);
    }
}
