#include "data.h"
#include "harness.h"
#include "tensorhold/copy/copy.h"

#include <fmt/format.h>

#include <bit>

namespace tensorhold::bench
{
namespace
{

constexpr std::size_t kFloats = Workspace::kBytes / sizeof(float);

struct Element
{
    DataType type;
    std::size_t width;
    char const* name;
    char const* torchName;
};

constexpr Element kF32{DataType::kFLOAT, 4, "f32", "float32"};
constexpr Element kBf16{DataType::kBF16, 2, "bf16", "bfloat16"};
constexpr Element kU8{DataType::kUINT8, 1, "u8", "uint8"};

//! Work that writes `count` elements at the start of the GPU's destination.
struct Kernel
{
    std::string name;
    std::string torchRequest;
    std::size_t bytesRead;
    std::size_t count;
    Element written;
    std::function<void()> launch;
    Expected expected;
};

void runKernel(Harness& harness, Kernel const& kernel)
{
    auto const& space = harness.getWorkspace();
    auto* const stream = space.stream->get();
    auto const bytesWritten = kernel.count * kernel.written.width;
    auto const check = [&]
    {
        space.poison(*space.gpu.destination, bytesWritten);
        kernel.launch();
        checkElements(
            space.read(*space.gpu.destination, bytesWritten), kernel.count, kernel.written.width, kernel.expected);
    };
    auto const plainCopy = [&](Buffers const& buffers)
    { return byEvents(stream, [&space, buffers] { space.memcpyAsync(buffers, buffers, Workspace::kBytes); }); };
    harness.run({.table = "On the GPU, GB/s",
        .name = kernel.name,
        .bytes = kernel.bytesRead + bytesWritten,
        .ours = byEvents(stream, kernel.launch),
        .check = check,
        .peerName = "PyTorch",
        .peer = harness.torch->sampler(fmt::format("{} {}", kernel.torchRequest, kQueuedRepeats)),
        .references = {plainCopy(space.gpu), plainCopy(space.plainGpu)},
        .referenceBytes = 2 * Workspace::kBytes});
}

void runTranspose(Harness& harness, Element const& element, std::size_t rows, std::size_t columns)
{
    auto const& space = harness.getWorkspace();
    auto const source = viewOf(*space.gpu.source, element.type, {rows, columns}).permute({1, 0});
    auto const destination = viewOf(*space.gpu.destination, element.type, {columns, rows});
    runKernel(harness,
        {.name = fmt::format("Transpose, {}, {} x {}", element.name, rows, columns),
            .torchRequest = fmt::format("transpose {} {} {}", element.torchName, rows, columns),
            .bytesRead = rows * columns * element.width,
            .count = rows * columns,
            .written = element,
            .launch = [&] { copy(source, destination, *space.stream); },
            .expected = [&](std::size_t index)
            { return elementAt(space.pinned.source->data(), index % rows * columns + index / rows, element.width); }});
}

void runConversion(Harness& harness)
{
    auto const& space = harness.getWorkspace();
    auto const source = viewOf(*space.gpu.source, kF32.type, {kFloats});
    auto const destination = viewOf(*space.gpu.destination, kBf16.type, {kFloats});
    runKernel(harness,
        {.name = "f32 to bf16",
            .torchRequest = fmt::format("convert {}", kFloats),
            .bytesRead = Workspace::kBytes,
            .count = kFloats,
            .written = kBf16,
            .launch = [&] { copy(source, destination, *space.stream, Conversion::kALLOWED); },
            .expected = [&](std::size_t index)
            { return roundToBf16(elementAt(space.pinned.source->data(), index, kF32.width)); }});
}

void runFill(Harness& harness)
{
    // The bytes of this value differ, so no contender can use a plain memset.
    static constexpr float kValue = 1.2345F;
    auto const& space = harness.getWorkspace();
    auto const destination = viewOf(*space.gpu.destination, kF32.type, {kFloats});
    runKernel(harness,
        {.name = "Fill, f32",
            .torchRequest = fmt::format("fill {} {}", kFloats, kValue),
            .bytesRead = 0,
            .count = kFloats,
            .written = kF32,
            .launch = [&] { fill(destination, kValue, *space.stream); },
            .expected = [](std::size_t) { return std::bit_cast<std::uint32_t>(kValue); }});
}

} // namespace

void measureOnGpu(Harness& harness)
{
    runTranspose(harness, kF32, 16384, 16384);
    runTranspose(harness, kBf16, 16384, 32768);
    runTranspose(harness, kU8, 32768, 32768);
    runTranspose(harness, kF32, 16381, 16383);
    runTranspose(harness, kBf16, 16381, 32767);
    runTranspose(harness, kU8, 32765, 32767);
    runConversion(harness);
    runFill(harness);
}

} // namespace tensorhold::bench
