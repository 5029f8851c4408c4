#include "harness.h"
#include "tensorhold/copy/copy.h"

#include <fmt/format.h>

#include <algorithm>

namespace tensorhold::bench
{
namespace
{

constexpr std::size_t kSmallest = 64;
constexpr int kLeastRounds = 5;
constexpr double kSecondsForEach = 0.07;

enum Caller : std::uint8_t
{
    kCOPY,
    kCOPY_ON_RAW_HANDLE,
    kBUFFER_MANAGER
};

struct Route
{
    char const* name;
    Buffers const& from;
    Buffers const& to;
};

//! Tensorhold's figure is the peer's, plus the median of what it took beyond the peer in the same round. That leaves
//! out the drift between rounds, which is larger than the difference.
void reportTimes(std::string const& row, Samples const& ours, Samples const& peer)
{
    std::string const table = "Microseconds for one contiguous copy";
    Samples extras(ours.size());
    std::transform(ours.begin(), ours.end(), peer.begin(), extras.begin(), std::minus{});
    reportFigure(table, row, kOurs, 1e6 * (median(peer) + median(extras)));
    reportFigure(table, row, "cudaMemcpyAsync", 1e6 * median(peer));
}

void compare(Workspace const& space, std::string const& row, Route const& route, std::size_t bytes, Caller caller)
{
    auto const from = IBuffer::slice(route.from.source, 0, bytes);
    auto const to = IBuffer::slice(route.to.destination, 0, bytes);
    auto const source = TensorRef::of(*from);
    auto const destination = TensorRef::of(*to);
    auto const kind = copyKindOf(*from, *to);
    auto* const handle = space.stream->get();
    auto const stream = caller == kCOPY_ON_RAW_HANDLE ? StreamRef{handle} : StreamRef{*space.stream};
    auto const calls = static_cast<int>(std::clamp<std::size_t>(8 * kMiB / bytes, 1, 64));

    auto const byManager = [&] { space.manager.copy(*from, *to); };
    auto const byCopy = [&] { copy(source, destination, stream); };
    auto const byPeer
        = [&] { checkCuda(cudaMemcpyAsync(destination.data, source.data, bytes, kind, handle), "cudaMemcpyAsync"); };
    auto const ours
        = caller == kBUFFER_MANAGER ? byWallClock(handle, byManager, calls) : byWallClock(handle, byCopy, calls);
    space.checkPlainCopy(ours, *to, bytes);
    auto const samples = interleave({ours, byWallClock(handle, byPeer, calls)}, kLeastRounds, kSecondsForEach);
    reportTimes(row, samples[0], samples[1]);
}

std::string sizeText(std::size_t bytes)
{
    auto text = formatByteSize(bytes);
    auto const fraction = text.find(".00");
    return fraction == std::string::npos ? text : text.erase(fraction, 3);
}

} // namespace

void measureSizes(Harness& harness)
{
    auto const& space = harness.getWorkspace();
    std::array<Route, 5> const routes{{{"Pinned to GPU", space.pinned, space.gpu},
        {"GPU to pinned", space.gpu, space.pinned}, {"GPU to GPU", space.gpu, space.gpu},
        {"Pageable to GPU", space.pageable, space.gpu}, {"GPU to pageable", space.gpu, space.pageable}}};
    for (auto const& route : routes)
    {
        auto const run = [&](std::size_t bytes, Caller caller, char const* suffix)
        {
            auto const row = fmt::format("{}, {}{}", route.name, sizeText(bytes), suffix);
            harness.attempt(row, [&] { compare(space, row, route, bytes, caller); });
        };
        for (auto bytes = kSmallest; bytes <= Workspace::kBytes; bytes *= 4)
        {
            run(bytes, kCOPY, "");
        }
        run(kSmallest, kCOPY_ON_RAW_HANDLE, ", raw stream handle");
        run(kSmallest, kBUFFER_MANAGER, ", BufferManager::copy");
    }
}

} // namespace tensorhold::bench
