//! The cost of taking and using views of host tensors. The argument is the depth: 1 is a view of an owner.

#include "support/googleMedians.h"
#include "support/results.h"
#include "tensorhold/tensor/genericTensor.h"

#include <cstdint>
#include <map>
#include <memory>
#include <thread>

namespace
{

using namespace tensorhold;

//! A tensor of about 1000 x 16 x 8, under `depth - 1` views, so that a view of it has that depth.
ITensor::SharedPtr makeParent(std::int64_t depth)
{
    ITensor::SharedPtr tensor = std::make_shared<HostTensor>(ITensor::makeShape({1024, 16, 8}), DataType::kFLOAT);
    for (std::int64_t level = 1; level < depth; ++level)
    {
        tensor = ITensor::slice(tensor, 1);
    }
    return tensor;
}

template <typename Action>
void repeat(benchmark::State& state, Action const& action)
{
    for ([[maybe_unused]] auto const iteration : state)
    {
        auto const result = action();
        auto const* address = std::to_address(result);
        benchmark::DoNotOptimize(address);
    }
}

void sliceAndDrop(benchmark::State& state)
{
    auto const parent = makeParent(state.range(0));
    repeat(state, [&] { return ITensor::slice(parent, 3, 4); });
}

void data(benchmark::State& state)
{
    auto const view = ITensor::slice(makeParent(state.range(0)), 3, 4);
    repeat(state, [&] { return view->data(); });
}

void sliceConstAndDrop(benchmark::State& state)
{
    ITensor::SharedConstPtr const parent = makeParent(state.range(0));
    repeat(state, [&] { return ITensor::slice(parent, 3, 4); });
}

void sliceElementsAndDrop(benchmark::State& state)
{
    auto const parent = makeParent(state.range(0));
    repeat(state, [&] { return IBuffer::slice(parent, 3, 4); });
}

void viewAndDrop(benchmark::State& state)
{
    auto const parent = makeParent(state.range(0));
    auto const shape = ITensor::makeShape({64, 128});
    repeat(state, [&] { return ITensor::view(parent, shape); });
}

void atAndDrop(benchmark::State& state)
{
    auto const parent = makeParent(state.range(0));
    repeat(state, [&] { return ITensor::at(parent, {3, 4}); });
}

void typedData(benchmark::State& state)
{
    auto const view = ITensor::slice(makeParent(state.range(0)), 3, 4);
    repeat(state, [&] { return bufferCast<float>(*view); });
}

//! The least that any view can cost: one atomic increment and one decrement.
void copySharedPtr(benchmark::State& state)
{
    auto const parent = makeParent(1);
    repeat(state, [&] { return ITensor::SharedPtr{parent}; });
}

BENCHMARK(sliceAndDrop)->Name("Slice a tensor and drop the view")->Arg(1)->Arg(8)->Arg(64);
BENCHMARK(data)->Name("data() of a view")->Arg(1)->Arg(8)->Arg(64);
BENCHMARK(sliceConstAndDrop)->Name("Slice a const tensor and drop the view")->Arg(1)->Arg(64);
BENCHMARK(sliceElementsAndDrop)->Name("Slice a buffer and drop the view")->Arg(1)->Arg(64);
BENCHMARK(viewAndDrop)->Name("Reshape into a view and drop it")->Arg(1)->Arg(64);
BENCHMARK(atAndDrop)->Name("Index with at() and drop the view")->Arg(1)->Arg(64);
BENCHMARK(typedData)->Name("bufferCast of a view")->Arg(1)->Arg(64);
BENCHMARK(copySharedPtr)->Name("Copy and drop a bare shared_ptr");

} // namespace

int main(int argc, char** argv)
{
    // Until a process has had a second thread, shared_ptr counts without atomic instructions.
    std::thread{[] {}}.join();

    auto const runs = bench::runGoogleBenchmarks(argc, argv);
    std::map<std::string, std::vector<double>> timesByDepth;
    for (auto const& run : runs)
    {
        timesByDepth[run.run_name.function_name].push_back(run.GetAdjustedRealTime());
    }
    for (auto const& run : runs)
    {
        auto const& row = run.run_name.function_name;
        if (run.per_family_instance_index == 0)
        {
            bench::reportFigure("Nanoseconds", row, "At the quickest depth", std::ranges::min(timesByDepth[row]));
            bench::reportFigure("Nanoseconds", row, "At the slowest depth", std::ranges::max(timesByDepth[row]));
        }
    }
}
