#include "data.h"
#include "harness.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/core/threads.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <utility>

namespace tensorhold::bench
{
namespace
{

//! Maps memory without huge pages, whatever the system's setting. torch_peer.py does the same.
std::shared_ptr<void> mapSmallPages(std::size_t bytes)
{
    auto* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
    {
        throw std::bad_alloc{};
    }
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    return {memory, [bytes](void* address) { munmap(address, bytes); }};
}

} // namespace

void measureOnHost(Harness& harness)
{
    constexpr std::size_t kCount = kGiB / sizeof(float);
    constexpr std::size_t kWidth = 2;
    auto const floats = mapSmallPages(kGiB);
    auto const halves = mapSmallPages(kCount * kWidth);
    writeRandom(floats.get(), kGiB);
    auto const source = TensorRef::of(floats.get(), DataType::kFLOAT, {1, {kCount}});
    auto const destination = TensorRef::of(halves.get(), DataType::kBF16, {1, {kCount}});
    auto const convert = [&] { copy(source, destination, {}, Conversion::kALLOWED); };
    auto const check = [&]
    {
        convert();
        checkElements(halves.get(), kCount, kWidth,
            [&](std::size_t index) { return roundToBf16(elementAt(floats.get(), index, sizeof(float))); });
    };

    for (auto const& [name, threads] :
        {std::pair{"One thread", std::size_t{1}}, std::pair{"All threads", std::size_t{getThreadLimit()}}})
    {
        writePoison(halves.get(), kCount * kWidth);
        setThreadLimit(threads);
        harness.run({.table = "f32 to bf16 on the host, GB/s",
            .name = name,
            .bytes = kGiB + kCount * kWidth,
            .ours = [&] { return secondsOf(convert); },
            .check = check,
            .peerName = "PyTorch",
            .peer = harness.torch->sampler(fmt::format("host {} {}", kCount, threads)),
            .rounds = threads == 1 ? 3 : 7});
        setThreadLimit(0);
    }
}

} // namespace tensorhold::bench
