#include "copy/gpu/kernelCopy.h"

#include "copy/convert/element.h"
#include "copy/place.h"

#include <algorithm>
#include <bit>

namespace tensorhold
{
namespace
{

using kernels::Divisor;
using kernels::Walk;
using Axis = CopyPlan::Axis;

void addAxis(Walk& walk, Axis const& axis) noexcept
{
    walk.axes[walk.rank++] = {axis.source, axis.destination, Divisor::of(axis.extent)};
    walk.count *= static_cast<std::uint32_t>(axis.extent);
}

//! The plan as a kernel walks it, with `units` adjacent units of a run as one item.
Walk walkOf(CopyPlan const& plan, std::int64_t units) noexcept
{
    Walk walk{{plan.source, plan.destination}, 1, 0, {}};
    addAxis(walk, {plan.run / units, units * plan.sourceUnit, units * plan.destinationUnit});
    for (auto const& axis : plan.getAxes())
    {
        addAxis(walk, axis);
    }
    return walk;
}

//! The bits of the addresses at which one side's runs begin.
std::uint64_t bitsOf(void const* first, std::span<Axis const> axes, std::int64_t Axis::*stride) noexcept
{
    auto bits = reinterpret_cast<std::uint64_t>(first);
    for (auto const& axis : axes)
    {
        bits |= static_cast<std::uint64_t>(axis.*stride);
    }
    return bits;
}

std::uint32_t wordOf(CopyPlan const& plan) noexcept
{
    return widestWord(bitsOf(plan.source, plan.getAxes(), &Axis::source)
        | bitsOf(plan.destination, plan.getAxes(), &Axis::destination) | static_cast<std::uint64_t>(plan.run));
}

//! The plan's first axis is adjacent in the destination, and its second in the source.
template <bool kAligned>
void launchTiles(CopyPlan plan, Reach reach, StreamScope const& scope)
{
    using Arguments = kernels::TransposeArguments<kAligned>;
    auto const axes = std::span{plan.axes.data(), plan.rank};
    auto const elementBytes = static_cast<std::uint32_t>(plan.run);
    Arguments arguments{{{plan.source, plan.destination}, 1, 0, {}}, axes[0].extent, axes[1].extent, axes[0].source,
        axes[1].destination, elementBytes};
    std::int64_t const side = Arguments::tileSide(elementBytes);
    axes[0].extent += Arguments::earlyRows(elementBytes);
    for (auto& axis : axes.first(2))
    {
        axis = {(axis.extent + side - 1) / side, axis.source * side, axis.destination * side};
    }
    for (auto const& axis : axes)
    {
        addAxis(arguments.walk, axis);
    }
    launch(arguments, arguments.walk.count, reach, scope);
}

//! False unless the plan has one axis that is adjacent in the destination, and another in the source.
bool launchTranspose(CopyPlan plan, Reach reach, StreamScope const& scope)
{
    // Along an axis shorter than this, the cache makes a plain copy as quick as a transpose.
    constexpr std::int64_t kLeastExtent = 16;
    auto const axes = std::span{plan.axes.data(), plan.rank};
    auto const across = std::ranges::find(axes, plan.run, &Axis::source);
    if (plan.run > 8 || plan.run != wordOf(plan) || across == axes.end() || axes[0].destination != plan.run
        || std::min(axes[0].extent, across->extent) < kLeastExtent)
    {
        return false;
    }
    std::rotate(axes.begin() + 1, across, across + 1);

    auto const bits = bitsOf(plan.source, axes.subspan(2), &Axis::source)
        | bitsOf(plan.destination, axes.subspan(1), &Axis::destination)
        | static_cast<std::uint64_t>(axes[0].source | (axes[0].extent * plan.run) | (axes[1].extent * plan.run));
    (widestWord(bits) == kernels::kWidestWord ? launchTiles<true> : launchTiles<false>)(plan, reach, scope);
    return true;
}

void launchWords(CopyPlan const& plan, Reach reach, StreamScope const& scope)
{
    auto const word = wordOf(plan);
    kernels::WordArguments const arguments{walkOf(plan, word), word};
    launch(arguments, blocksFor(arguments.walk.count), reach, scope);
}

void launchConvert(CopyPlan const& plan, Reach reach, StreamScope const& scope)
{
    constexpr std::int64_t kTogether = kernels::ConvertArguments::kConvertedTogether;
    if (plan.rank == 0 && plan.run > kernels::kItemsPerBlock && plan.run % kTogether != 0)
    {
        Pieces const bodyAndTail{plan, plan.run - plan.run % kTogether};
        launchConvert(bodyAndTail[0], reach, scope);
        launchConvert(bodyAndTail[1], reach, scope);
        return;
    }
    auto const isAligned = [&](void const* first, std::int64_t Axis::*stride, std::int64_t unit)
    { return widestWord(bitsOf(first, plan.getAxes(), stride)) >= widestWord(unit * kTogether); };
    bool const isVectorised = plan.run % kTogether == 0 && isAligned(plan.source, &Axis::source, plan.sourceUnit)
        && isAligned(plan.destination, &Axis::destination, plan.destinationUnit);
    kernels::ConvertArguments const arguments{walkOf(plan, isVectorised ? kTogether : 1), plan.sourceType,
        plan.destinationType, static_cast<std::uint32_t>(plan.sourceUnit),
        static_cast<std::uint32_t>(plan.destinationUnit), element::hasCodec<float>(plan.sourceType), isVectorised};
    launch(arguments, blocksFor(arguments.walk.count), reach, scope);
}

//! Each piece has few enough items for one launch.
template <typename Launch>
void inLaunches(CopyPlan const& plan, Launch const& launchPiece)
{
    // A run of bytes is cut at a power of two, so each piece stays aligned for the same word size.
    Pieces const pieces{plan, kernels::kMostItems * (plan.converts() ? 1 : wordOf(plan))};
    for (std::size_t index = 0; index < pieces.size(); ++index)
    {
        launchPiece(pieces[index]);
    }
}

CopyPlan withKernelAddresses(CopyPlan plan, Reach reach, StreamScope const& scope)
{
    if (needsKernelAddresses(reach, scope))
    {
        auto const ends = toKernelAddresses({plan.source, plan.destination});
        plan.source = ends.source;
        plan.destination = ends.destination;
    }
    return plan;
}

} // namespace

void launchCopy(CopyPlan const& plan, Reach reach, StreamScope const& scope)
{
    if (auto const halves = halveIfHoles(plan); !halves.empty()) [[unlikely]]
    {
        std::ranges::for_each(halves, [&](CopyPlan const& half) { launchCopy(half, reach, scope); });
        return;
    }
    auto const reachable = withKernelAddresses(plan, reach, scope);
    // A tile has at least 256 elements, so no tensor that fits in memory has too many.
    if (plan.converts() || !launchTranspose(reachable, reach, scope))
    {
        inLaunches(reachable,
            [&, launchPiece = plan.converts() ? launchConvert : launchWords](CopyPlan const& piece)
            { launchPiece(piece, reach, scope); });
    }
}

void launchFill(CopyPlan const& plan, FillPattern const& pattern, Reach reach, StreamScope const& scope)
{
    if (auto const tail = plan.run % kernels::kWidestWord;
        plan.rank == 0 && plan.run > kernels::kItemsPerBlock && tail != 0)
    {
        Pieces const bodyAndTail{plan, plan.run - tail};
        launchFill(bodyAndTail[0], pattern, reach, scope);
        launchFill(bodyAndTail[1], pattern, reach, scope);
        return;
    }
    inLaunches(withKernelAddresses(plan, reach, scope),
        [&](CopyPlan const& piece)
        {
            auto const word = wordOf(piece);
            kernels::FillArguments const arguments{walkOf(piece, word), word, pattern};
            launch(arguments, blocksFor(arguments.walk.count), reach, scope);
        });
}

} // namespace tensorhold
