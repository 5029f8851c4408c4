// `tensorhold inspect` and `tensorhold load`.

#include "commands.h"
#include "json.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/device/device.h"
#include "tensorhold/io/checkpoint.h"
#include "terminal.h"

#include <fmt/format.h>

#include <chrono>
#include <fstream>

namespace tensorhold::cli
{
namespace
{

char const* typeNameOf(TensorInfo const& tensor)
{
    auto const& info = getDataTypeInfo(tensor.type);
    return info.safetensorsName != nullptr ? info.safetensorsName : info.name;
}

std::size_t sumBytes(Checkpoint const& checkpoint)
{
    std::size_t bytes = 0;
    for (auto const& tensor : checkpoint.getTensors())
    {
        bytes += tensor.bytes;
    }
    return bytes;
}

std::string summarise(Checkpoint const& checkpoint)
{
    auto const count = [](std::size_t number, char const* noun)
    { return fmt::format("{} {}{}", number, noun, number == 1 ? "" : "s"); };
    return fmt::format("{} of {} in {}", count(checkpoint.getTensors().size(), "tensor"),
        formatByteSize(sumBytes(checkpoint)), count(checkpoint.getFiles().size(), "file"));
}

//! Reads the peak from /proc, since the peak that getrusage gives includes that of the process that started this one.
std::size_t getPeakResidentBytes()
{
    std::ifstream status{"/proc/self/status"};
    std::size_t kibibytes = 0;
    for (std::string word; status >> word && word != "VmHWM:";)
    {
    }
    status >> kibibytes;
    return kibibytes * kKiB;
}

} // namespace

void inspect(std::string const& path, bool json)
{
    Checkpoint const checkpoint{path};
    auto const files = checkpoint.getFiles();
    if (json)
    {
        auto tensors = Json::array();
        for (auto const& tensor : checkpoint.getTensors())
        {
            tensors.push_back({{"name", tensor.name}, {"dtype", typeNameOf(tensor)},
                {"shape", std::vector(tensor.shape.d, tensor.shape.d + tensor.shape.nbDims)}, {"bytes", tensor.bytes},
                {"file", tensor.file}, {"offset", tensor.offset}});
        }
        printLine(dumpJson({{"files", files}, {"bytes", sumBytes(checkpoint)}, {"metadata", checkpoint.getMetadata()},
            {"tensors", std::move(tensors)}}));
        return;
    }
    auto text = summarise(checkpoint);
    for (auto const& [key, value] : checkpoint.getMetadata())
    {
        text += fmt::format("\n{} = {}", printable(key), printable(value));
    }
    for (auto const& tensor : checkpoint.getTensors())
    {
        text += fmt::format("\n{:<12}{:<22}{:>11}  {}", typeNameOf(tensor), ITensor::toString(tensor.shape),
            formatByteSize(tensor.bytes), printable(tensor.name));
    }
    printLine(text);
}

void load(LoadCommand const& command)
{
    using Clock = std::chrono::steady_clock;
    auto const memory = command.memory.value_or(common::getDeviceCount() > 0 ? MemoryType::kGPU : MemoryType::kCPU);
    BufferManager const manager;
    if (memory != MemoryType::kCPU)
    {
        manager.getStream().synchronize(); // Starting CUDA is no part of the load.
    }
    auto const baseline = getPeakResidentBytes();
    auto const start = Clock::now();
    Checkpoint const checkpoint{command.path};
    auto const tensors = checkpoint.load(manager, memory, {{}, command.directIo});
    auto const seconds = std::chrono::duration<double>{Clock::now() - start}.count();
    auto const bytes = sumBytes(checkpoint);
    auto const rate = static_cast<double>(bytes) / seconds / 1e9;
    auto const peak = getPeakResidentBytes();
    auto const& name = std::ranges::find(kMemoryNames, memory, [](auto const& entry) { return entry.second; })->first;
    if (command.json)
    {
        printLine(dumpJson({{"path", command.path}, {"memory", name}, {"tensors", tensors.size()}, {"bytes", bytes},
            {"seconds", seconds}, {"gb_per_second", rate}, {"peak_host_bytes", peak},
            {"baseline_host_bytes", baseline}}));
        return;
    }
    printLine(fmt::format("Loaded {} into {} memory{}", summarise(checkpoint), name,
        !command.memory && memory == MemoryType::kCPU ? ", since no GPU is available" : ""));
    printLine(fmt::format("  time           {:.3f} s, {:.2f} GB/s", seconds, rate));
    printLine(fmt::format(
        "  host memory    {} at the peak, {} more than before", formatByteSize(peak), formatByteSize(peak - baseline)));
}

} // namespace tensorhold::cli
