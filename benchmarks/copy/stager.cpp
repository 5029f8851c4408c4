#include "data.h"
#include "harness.h"
#include "tensorhold/copy/inputStager.h"

#include <cstring>

namespace tensorhold::bench
{
namespace
{

//! The 32-bit values in each input: 34 KiB in all.
constexpr std::array<std::size_t, 12> kCounts{16, 64, 64, 64, 64, 128, 128, 256, 256, 1024, 2560, 4096};
constexpr std::size_t kInputWidth = sizeof(std::int32_t);
//! The distance between two inputs in the workspace's buffers.
constexpr std::size_t kSpacing = 32 * kKiB;

std::byte* placeOf(IBuffer& buffer, std::size_t input)
{
    return static_cast<std::byte*>(buffer.data()) + input * kSpacing;
}

void checkUpload(Workspace const& space, InputStager& stager)
{
    for (std::size_t input = 0; input < kCounts.size(); ++input)
    {
        std::memcpy(stager.onHost(input).data(), placeOf(*space.pinned.source, input), kCounts[input] * kInputWidth);
    }
    stager.upload();
    for (std::size_t input = 0; input < kCounts.size(); ++input)
    {
        checkElements(space.read(stager.onGpu(input), kCounts[input] * kInputWidth), kCounts[input], kInputWidth,
            [&](std::size_t index) { return elementAt(placeOf(*space.pinned.source, input), index, kInputWidth); });
    }
}

} // namespace

void measureStager(Harness& harness)
{
    auto const& space = harness.getWorkspace();
    auto* const stream = space.stream->get();
    std::vector<InputStager::Input> inputs;
    for (auto const count : kCounts)
    {
        inputs.push_back({Shape{1, {static_cast<std::int64_t>(count)}}, DataType::kINT32});
    }
    InputStager stager{inputs, space.stream};
    checkUpload(space, stager);
    auto const upload = [&] { stager.upload(); };
    auto const copyEach = [&]
    {
        for (std::size_t input = 0; input < kCounts.size(); ++input)
        {
            checkCuda(cudaMemcpyAsync(placeOf(*space.gpu.destination, input), placeOf(*space.pinned.source, input),
                          kCounts[input] * kInputWidth, cudaMemcpyHostToDevice, stream),
                "cudaMemcpyAsync");
        }
    };

    std::string const table = "Microseconds to upload 12 small inputs";
    for (auto const steps : {1, 64})
    {
        auto const samples
            = interleave({byWallClock(stream, upload, steps), byWallClock(stream, copyEach, steps)}, 15, 0.1);
        std::string const row = steps == 1 ? "Synchronising after each step" : "Synchronising after 64 steps";
        reportFigure(table, row, kOurs, median(samples[0]) * 1e6);
        reportFigure(table, row, "cudaMemcpyAsync", median(samples[1]) * 1e6);
    }
}

} // namespace tensorhold::bench
