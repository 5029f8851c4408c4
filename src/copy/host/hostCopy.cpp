#include "copy/host/hostCopy.h"

#include "copy/convert/hostConvert.h"
#include "core/heap.h"
#include "core/workers.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <cstring>
#include <memory>

namespace tensorhold
{
namespace
{

using Axis = CopyPlan::Axis;

//! The least work that is worth waking another thread for.
constexpr std::int64_t kPieceBytes = kMiB;
constexpr std::int64_t kLeastUncachedBytes = 32 * kMiB;

//! Calls `visit(source, destination)` at each position along `axes`.
template <typename Visit>
void forEach(std::span<Axis const> axes, std::byte const* source, std::byte* destination, Visit const& visit)
{
    if (axes.empty())
    {
        visit(source, destination);
        return;
    }
    auto const outer = axes.back();
    for (std::int64_t index = 0; index < outer.extent; ++index)
    {
        forEach(
            axes.first(axes.size() - 1), source + index * outer.source, destination + index * outer.destination, visit);
    }
}

//! For runs of `kBytes`. Goes through the first axis and the source's densest in tiles, to use whole cache lines of
//! both.
template <std::size_t kBytes>
void copyShortRuns(CopyPlan plan) noexcept
{
    auto const axes = std::span{plan.axes.data(), plan.rank};
    auto const densest = std::ranges::min_element(axes, {}, [](Axis const& axis) { return std::abs(axis.source); });
    bool const isTiled = densest != axes.begin() && std::abs(axes[0].source) >= std::int64_t{kCacheLine};
    if (isTiled)
    {
        std::iter_swap(axes.begin() + 1, densest);
    }
    auto const inner = axes[0];
    auto const outer = isTiled ? axes[1] : Axis{1, 0, 0};
    auto const tile = isTiled ? std::max<std::int64_t>(16, std::int64_t{kCacheLine} / kBytes) : inner.extent;
    forEach(axes.subspan(isTiled ? 2 : 1), plan.source, plan.destination,
        [=](std::byte const* source, std::byte* destination)
        {
            for (std::int64_t start = 0; start < inner.extent; start += tile)
            {
                auto const end = std::min(start + tile, inner.extent);
                for (std::int64_t row = 0; row < outer.extent; ++row)
                {
                    for (auto column = start; column < end; ++column)
                    {
                        std::memcpy(destination + row * outer.destination + column * inner.destination,
                            source + row * outer.source + column * inner.source, kBytes);
                    }
                }
            }
        });
}

void copyPlain(CopyPlan const& plan, Cache cache) noexcept
{
    switch (plan.rank == 0 ? 0 : plan.run)
    {
    case 1:
        return copyShortRuns<1>(plan);
    case 2:
        return copyShortRuns<2>(plan);
    case 4:
        return copyShortRuns<4>(plan);
    case 8:
        return copyShortRuns<8>(plan);
    case 16:
        return copyShortRuns<16>(plan);
    default:
        forEach(plan.getAxes(), plan.source, plan.destination,
            [&](std::byte const* source, std::byte* destination) { copyRun(source, destination, plan.run, cache); });
    }
}

void convertRuns(CopyPlan const& plan, Cache cache) noexcept
{
    forEach(plan.getAxes(), plan.source, plan.destination,
        [&](std::byte const* source, std::byte* destination)
        {
            convertOnHost(plan.sourceType, source, plan.destinationType, destination, plan.run,
                cache == Cache::kBYPASS && plan.run >= std::int64_t{kKiB});
        });
}

//! Short runs are gathered, converted together and scattered.
void convert(CopyPlan const& plan, Cache cache) noexcept
{
    constexpr std::int64_t kLeastRun = 32;
    constexpr std::int64_t kBatch = 2048;
    if (plan.rank == 0 || plan.run >= kLeastRun)
    {
        convertRuns(plan, cache);
        return;
    }
    std::array<std::uint64_t, kBatch> gathered;
    std::array<std::uint64_t, kBatch> converted;
    Pieces const pieces{plan, kBatch};
    for (std::size_t index = 0; index < pieces.size(); ++index)
    {
        Relay const gather{pieces[index], gathered.data(), Relay::Convert::kOUT};
        Relay const scatter{pieces[index], converted.data(), Relay::Convert::kIN};
        copyPlain(gather.in, Cache::kUSE);
        convertOnHost(
            plan.sourceType, gathered.data(), plan.destinationType, converted.data(), pieces[index].getUnits());
        copyPlain(scatter.out, Cache::kUSE);
    }
}

template <typename Run>
void runInPieces(CopyPlan const& plan, Run const& run)
{
    auto const mostUnits = kPieceBytes / std::max(plan.sourceUnit, plan.destinationUnit);
    if (plan.getUnits() <= mostUnits)
    {
        run(plan);
        return;
    }
    Pieces const pieces{plan, mostUnits};
    parallelFor(pieces.size(), [&](std::size_t index) { run(pieces[index]); });
}

void copyApart(CopyPlan const& plan)
{
    runInPieces(plan, [cache = cacheFor(plan)](CopyPlan const& piece) { copyPieceOnHost(piece, cache); });
}

} // namespace

Cache cacheFor(CopyPlan const& whole) noexcept
{
    return whole.getUnits() * whole.destinationUnit >= kLeastUncachedBytes ? Cache::kBYPASS : Cache::kUSE;
}

void copyPieceOnHost(CopyPlan const& plan, Cache cache) noexcept
{
    if (plan.converts())
    {
        convert(plan, cache);
    }
    else
    {
        copyPlain(plan, cache);
    }
    if (cache == Cache::kBYPASS)
    {
        finishUncached();
    }
}

void copyOnHost(CopyPlan const& plan)
{
    if (!plan.mayOverlap())
    {
        copyApart(plan);
    }
    else if (plan.isFlat())
    {
        std::memmove(plan.destination, plan.source, plan.run);
    }
    else
    {
        auto const dense
            = allocateHeapScratch("copying between overlapping tensors", Relay::denseBytes(plan, Relay::Convert::kIN));
        Relay const relay{plan, dense.get(), Relay::Convert::kIN};
        copyApart(relay.in);
        copyApart(relay.out);
    }
}

void fillOnHost(CopyPlan const& plan, FillPattern const& pattern)
{
    static_assert(kPieceBytes % FillPattern::kBytes == 0);
    auto const fillRun = [pattern, isOneByte = pattern.isOneByte()](std::byte* destination, std::size_t bytes)
    {
        if (isOneByte)
        {
            std::memset(destination, static_cast<int>(pattern.bytes[0]), bytes);
            return;
        }
        auto const whole = bytes - bytes % FillPattern::kBytes;
        auto const local = pattern; // A store could alias the captured one.
        for (std::size_t done = 0; done < whole; done += FillPattern::kBytes)
        {
            std::memcpy(destination + done, local.bytes, FillPattern::kBytes);
        }
        std::memcpy(destination + whole, local.bytes, bytes - whole);
    };
    runInPieces(plan,
        [&](CopyPlan const& piece)
        {
            forEach(piece.getAxes(), piece.source, piece.destination,
                [&](std::byte const* /*source*/, std::byte* destination) { fillRun(destination, piece.run); });
        });
}

} // namespace tensorhold
