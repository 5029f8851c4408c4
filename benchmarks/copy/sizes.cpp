#include "harness.h"
#include "tensorhold/copy/copy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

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

//! Compares Tensorhold with the peer. All times are in seconds for one copy.
struct Difference
{
    double peer{};
    double extra{}; //!< The median of what Tensorhold took beyond the peer in the same round.
    double error{}; //!< The standard error of that median.

    //! Above 1 where Tensorhold is slower by more than both 5% and 200 ns.
    [[nodiscard]] double overAllowance() const
    {
        return extra / std::max(0.05 * peer, 200e-9);
    }

    [[nodiscard]] std::string text() const
    {
        auto const percent = 100 * extra / peer;
        return peer < 20e-6 ? fmt::format("{:+.0f} ns ({:+.1f}%)", extra * 1e9, percent)
                            : fmt::format("{:+.1f}%", percent);
    }

    [[nodiscard]] std::string peerText() const
    {
        return formatFigure(peer * 1e6, peer < 100e-6 ? 2 : 0);
    }
};

struct Route
{
    char const* name;
    Buffers const& from;
    Buffers const& to;
    std::optional<Difference> worst{};
    std::size_t worstBytes{};
    bool isComplete = true;
};

Difference differenceOf(Samples const& ours, Samples const& peer)
{
    Samples extras(ours.size());
    std::transform(ours.begin(), ours.end(), peer.begin(), extras.begin(), std::minus{});
    auto const extra = median(extras);
    for (auto& value : extras)
    {
        value = std::abs(value - extra);
    }
    // For normal noise, 1.858 times the median absolute deviation over the root of the count is a median's standard
    // error.
    return {median(peer), extra, 1.858 * median(extras) / std::sqrt(static_cast<double>(extras.size()))};
}

Difference compare(Workspace const& space, Route const& route, std::size_t bytes, Caller caller)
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
    return differenceOf(samples[0], samples[1]);
}

std::string sizeText(std::size_t bytes)
{
    auto text = formatByteSize(bytes);
    auto const fraction = text.find(".00");
    return fraction == std::string::npos ? text : text.erase(fraction, 3);
}

//! Returns the largest standard error in the row.
double printRow(Harness& harness, std::span<Route> routes, std::string const& name, std::size_t bytes, Caller caller)
{
    auto row = "| " + name + " |";
    double largestError = 0;
    for (auto& route : routes)
    {
        Difference found;
        if (!harness.attempt(fmt::format("{}, {}", route.name, name),
                [&] { found = compare(harness.getWorkspace(), route, bytes, caller); }))
        {
            route.isComplete = false;
            row += " failed |";
            continue;
        }
        row += fmt::format(" {}, {}{} |", found.peerText(), found.text(), found.overAllowance() > 1 ? " !" : "");
        largestError = std::max(largestError, found.error);
        if (caller == kCOPY && (!route.worst || found.overAllowance() > route.worst->overAllowance()))
        {
            route.worst = found;
            route.worstBytes = bytes;
        }
    }
    fmt::print("{}\n", row);
    return largestError;
}

void require(Report& report, Route const& route)
{
    if (route.worst)
    {
        report.add({.measure = fmt::format("{}, worst size ({})", route.name, sizeText(route.worstBytes)),
            .ours = route.worst->text(),
            .peer = route.worst->peerText() + " us",
            .required = "+5% or +200 ns",
            .verdict = route.isComplete ? verdictOf(route.worst->overAllowance() <= 1) : "not measured"});
    }
}

} // namespace

void measureSizes(Harness& harness)
{
    auto const& space = harness.getWorkspace();
    std::array<Route, 5> routes{{{"Pinned to GPU", space.pinned, space.gpu}, {"GPU to pinned", space.gpu, space.pinned},
        {"GPU to GPU", space.gpu, space.gpu}, {"Pageable to GPU", space.pageable, space.gpu},
        {"GPU to pageable", space.gpu, space.pageable}}};
    std::string columns = "Size";
    for (auto const& route : routes)
    {
        columns += fmt::format(" | {}", route.name);
    }
    printTableHead(
        "Contiguous copies: the us of one cudaMemcpyAsync, and what `copy` takes beyond that. A ! marks more "
        "than both 5% and 200 ns.",
        columns);
    double smallError = 0;
    for (auto bytes = kSmallest; bytes <= Workspace::kBytes; bytes *= 4)
    {
        auto const error = printRow(harness, routes, sizeText(bytes), bytes, kCOPY);
        smallError = bytes <= 16 * kKiB ? std::max(smallError, error) : smallError;
    }
    printRow(harness, routes, sizeText(kSmallest) + ", raw stream handle", kSmallest, kCOPY_ON_RAW_HANDLE);
    printRow(harness, routes, sizeText(kSmallest) + ", BufferManager::copy", kSmallest, kBUFFER_MANAGER);
    fmt::print("\nUp to 16 KiB, the standard error of a difference is at most {:.0f} ns.\n", smallError * 1e9);
    for (auto const& route : routes)
    {
        require(harness.report, route);
    }
}

} // namespace tensorhold::bench
