#include "data.h"
#include "harness.h"
#include "tensorhold/memory/pinned.h"

#include <fmt/format.h>

#include <fstream>

namespace tensorhold::bench
{
namespace
{

constexpr std::size_t kEvenBytes = 2 * kGiB;
constexpr std::size_t kOddBytes = 2 * kGiB + kMiB + 1;

//! Reads smaps_rollup, whose count is exact, unlike those of statm and status.
std::size_t residentBytes()
{
    std::ifstream file{"/proc/self/smaps_rollup"};
    for (std::string word; file >> word;)
    {
        if (std::size_t kibibytes = 0; word == "Rss:" && file >> kibibytes)
        {
            return kibibytes * kKiB;
        }
    }
    return 0;
}

//! Returns by how many MiB the resident size grew beyond `bytes`, or nothing if it does not include this kind of
//! memory.
std::optional<double> wasteOf(std::size_t before, std::size_t after, std::size_t bytes)
{
    auto const waste = static_cast<double>(after) - static_cast<double>(before + bytes);
    return after > before + bytes / 2 ? std::optional{waste / kMiB} : std::nullopt;
}

//! Throws unless the driver knows both ends as pinned, and the GPU can write the last bytes.
void checkPinned(Workspace const& space, std::byte* data, std::size_t bytes)
{
    for (auto const* const address : {data, data + bytes - 1})
    {
        cudaPointerAttributes attributes{};
        checkCuda(cudaPointerGetAttributes(&attributes, address), "cudaPointerGetAttributes");
        if (attributes.type != cudaMemoryTypeHost)
        {
            throw std::runtime_error{fmt::format("byte {} of {} is not pinned", address - data, bytes)};
        }
    }
    auto* const tail = data + bytes - kMiB;
    checkCuda(cudaMemcpy(tail, space.gpu.source->data(), kMiB, cudaMemcpyDeviceToHost), "cudaMemcpy");
    checkElements(tail, kMiB, 1, [&](std::size_t index) { return elementAt(space.pinned.source->data(), index, 1); });
}

//! The waste is that of the last allocation.
struct Pinning
{
    Samples rates;
    std::optional<double> countedWaste;
    std::optional<double> residentWaste;

    //! `allocate` returns an owner, whose release is not timed.
    template <typename Allocate>
    auto sample(std::size_t bytes, Allocate const& allocate)
    {
        auto const counted = getPinnedStats().bytes;
        auto const resident = residentBytes();
        decltype(allocate(bytes)) owner;
        rates.push_back(rateOf(bytes, secondsOf([&] { owner = allocate(bytes); })));
        residentWaste = wasteOf(resident, residentBytes(), bytes);
        countedWaste = wasteOf(counted, getPinnedStats().bytes, bytes);
        return owner;
    }

    void report(std::string const& column) const
    {
        reportFigure("Pinned memory", "Pinning 2 GiB, GB/s", column, median(rates));
        if (countedWaste)
        {
            reportFigure("Pinned memory", "Waste by getPinnedStats, MiB", column, *countedWaste);
        }
        if (residentWaste)
        {
            reportFigure("Pinned memory", "Waste by the resident set, MiB", column, *residentWaste);
        }
    }
};

} // namespace

void measurePinning(Harness& harness)
{
    auto const& space = harness.getWorkspace();
    Pinning ours;
    Pinning peer;
    auto const pinOurs = [](std::size_t bytes) { return BufferManager::pinned(bytes); };
    auto const pinPeer = [](std::size_t bytes) {
        return std::shared_ptr<void>{allocateWithCudaHostAlloc(bytes), cudaFreeHost};
    };
    for (auto const bytes : {kEvenBytes, kEvenBytes, kOddBytes})
    {
        trimPinned();
        checkPinned(space, static_cast<std::byte*>(ours.sample(bytes, pinOurs)->data()), bytes);
        peer.sample(bytes, pinPeer);
    }
    ours.report(kOurs);
    peer.report("cudaHostAlloc");
}

} // namespace tensorhold::bench
