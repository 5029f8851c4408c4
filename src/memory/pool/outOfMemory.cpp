// Saying where the memory is when there is no more.

#include "core/fail.h"
#include "core/sizeMath.h"
#include "memory/pool/poolCore.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <numeric>

namespace tensorhold::detail::pool
{
namespace
{

constexpr std::size_t kTagsNamed = 8;
constexpr std::size_t kBlocksNamed = 5;

using Sized = std::pair<std::size_t, TagId>;

//! The largest first. With `sumsTheRest`, the others follow as one.
std::string listSizes(std::vector<Sized> sizes, std::size_t most, bool sumsTheRest = true)
{
    std::erase_if(sizes, [](Sized const& each) { return each.first == 0; });
    most = std::min(most, sizes.size());
    std::ranges::partial_sort(sizes, sizes.begin() + static_cast<std::ptrdiff_t>(most), std::greater{});
    std::string text;
    for (auto const& [bytes, tag] : std::span{sizes}.first(most))
    {
        text += formatText("{}{} {}", text.empty() ? "" : ", ", formatByteSize(bytes), describeTag(tag));
    }
    if (auto const rest = std::span{sizes}.subspan(most); sumsTheRest && !rest.empty())
    {
        auto const sum = std::transform_reduce(
            rest.begin(), rest.end(), std::size_t{}, std::plus{}, [](Sized const& each) { return each.first; });
        text += formatText(", and {} in {} more", formatByteSize(sum), rest.size());
    }
    return text.empty() ? "none" : text;
}

std::string describePlace(int device)
{
    return device < 0 ? "the host" : formatText("device {}", device);
}

} // namespace

std::string PoolCore::describeCeiling(std::size_t ceiling) const
{
    auto const limit = mLimit != PoolOptions::kNoLimit
        ? formatText("its limit is {} bytes ({})", mLimit, formatByteSize(mLimit))
        : "it has no limit";
    return ceiling == mLimit ? limit
                             : formatText("{}, and {} has room for {} bytes ({}) in all", limit, describePlace(mDevice),
                                 ceiling, formatByteSize(ceiling));
}

std::string PoolCore::describeContents(Timeline const* caller)
{
    std::vector<Sized> live{{mStats.liveBytes, 0}};
    std::vector<Sized> sleeping;
    for (std::size_t tag = 1; tag < mTags.size(); ++tag)
    {
        auto const& state = mTags[tag];
        (state.isDormant ? sleeping : live).emplace_back(state.tally.liveBytes, tag);
        live.front().first -= state.isDormant ? 0 : state.tally.liveBytes;
    }
    std::vector<Sized> blocks;
    for (auto const sizeClass : {kLARGE, kSMALL})
    {
        for (auto const block : blocks.size() < kBlocksNamed ? listBlocks(sizeClass) : std::vector<Block>{})
        {
            mPages.regionOf(block.begin)->zone->isDormant ? void() : void(blocks.emplace_back(block.bytes, block.tag));
        }
    }

    auto kept = mHeld.explain();
    for (auto& [key, lane] : mLanes.all())
    {
        auto const& graph = lane.getTimeline().getGraph();
        for (auto const& zone : mArenas.at(lane.getArena()))
        {
            for (auto const range : lane.stock(zone.sizeClass).list())
            {
                bool const isOthers = caller == nullptr || key.first != caller->getLaneKey();
                (graph ? kept.graphs : kept.streams)
                    += isOthers && !zone.isDormant && lane.isBusy(zone.sizeClass, range) ? range.size() : 0;
            }
        }
    }
    auto text = formatText("\n  Live, by tag: {}\n  Largest blocks: {}\n  Freed, but kept: {} for graphs, {} for other "
                           "streams, {} for holds and other processes",
        listSizes(live, kTagsNamed), listSizes(blocks, kBlocksNamed, false), formatByteSize(kept.graphs),
        formatByteSize(kept.streams), formatByteSize(kept.holds));
    text += sleeping.empty() ? "" : "\n  Asleep: " + listSizes(sleeping, kTagsNamed);
    if (mDevice >= 0)
    {
        logFailure(
            [&]
            {
                auto const capacity = mPages.getSource().getCapacity();
                auto const available = mPages.getSource().getAvailable();
                text += formatText("\n  The device has {}, of which {} is free and {} is in use outside the pool",
                    formatByteSize(capacity), formatByteSize(available),
                    formatByteSize(subtractOrZero(capacity, available + mPages.getReservedBytes())));
            });
    }
    return text;
}

void PoolCore::failOutOfMemory(Request const& request, std::string const& bound, Timeline const* caller)
{
    record(recording::Action::kFAILURE, {0, request.bytes, false, request.tag},
        caller != nullptr ? caller->getStream() : nullptr);
    auto const* const hint = caller != nullptr && caller->is(Timeline::Kind::kCAPTURE)
        ? "\n  A capture can use what its stream freed earlier only if CudaStream::synchronize was called before it "
          "began"
        : "";
    fail<OutOfMemory>("{}: out of memory for {} bytes ({}) on {}: the pool has {} live, {} freed but "
                      "held, and {} reserved; {}{}{}",
        request.operation, request.bytes, formatByteSize(request.bytes), describePlace(mDevice),
        formatByteSize(mStats.liveBytes), formatByteSize(mHeld.getFreedBytes()),
        formatByteSize(mPages.getReservedBytes()), bound, describeContents(caller), hint);
}

} // namespace tensorhold::detail::pool
