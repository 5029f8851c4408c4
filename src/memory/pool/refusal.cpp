#include "memory/pool/refusal.h"

#include "core/fail.h"
#include "core/sizeMath.h"
#include "memory/pool/inventory.h"
#include "memory/runtime/pressure.h"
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

//! Adds what the lanes of timelines other than `caller` keep for their work.
void addBusyLanes(PoolParts& parts, Timeline const* caller, HeldBlocks::Reasons& kept)
{
    for (auto* const each : parts.freeSpace.getLanes().listStocked())
    {
        auto& lane = *each;
        if (caller != nullptr && lane.getTimeline().getLaneKey() == caller->getLaneKey())
        {
            continue;
        }
        auto const guard = lane.lock();
        auto& bytes = lane.getTimeline().getGraph() ? kept.graphs : kept.streams;
        for (auto const& zone : parts.freeSpace.arenaOf(lane.getArena()).zones)
        {
            for (auto const range : lane.stock(zone.sizeClass).list())
            {
                bytes += !zone.isAsleep && lane.isBusy(zone.sizeClass, range) ? range.size() : 0;
            }
        }
    }
}

std::vector<Sized> listLargest(PoolParts& parts)
{
    std::vector<Sized> sizes;
    // The small blocks, of which there may be millions, are listed only if there are too few large ones.
    for (auto const sizeClass : {kLARGE, kSMALL})
    {
        for (auto const& [id, arena] : parts.freeSpace.getArenas())
        {
            auto const& zone = arena.zones[sizeClass];
            for (auto const& live : zone.isAsleep ? std::vector<LiveRange>{} : listLive(parts, zone))
            {
                sizes.emplace_back(live.bytes, live.tag);
            }
        }
        if (sizes.size() >= kBlocksNamed)
        {
            break;
        }
    }
    return sizes;
}

std::string describeContents(PoolParts& parts, Timeline const* caller)
{
    std::vector<Sized> live{{parts.accounts.getTotals()[kLIVE_BYTES], 0}};
    std::vector<Sized> sleeping;
    auto const& tags = parts.accounts.getTags().list();
    for (std::size_t tag = 1; tag < tags.size(); ++tag)
    {
        auto const asleepBytes = tags[tag].asleep.liveBytes;
        auto const awakeBytes = tags[tag].getTally().liveBytes - asleepBytes;
        live.front().first = subtractOrZero(live.front().first, awakeBytes);
        live.emplace_back(awakeBytes, tag);
        if (asleepBytes != 0)
        {
            sleeping.emplace_back(asleepBytes, tag);
        }
    }
    auto kept = parts.held.explain();
    addBusyLanes(parts, caller, kept);
    auto text = formatText("\n  Live, by tag: {}\n  Largest blocks: {}\n  Freed, but kept: {} for graphs, {} for other "
                           "streams, {} for holds and other processes",
        listSizes(live, kTagsNamed), listSizes(listLargest(parts), kBlocksNamed, false), formatByteSize(kept.graphs),
        formatByteSize(kept.streams), formatByteSize(kept.holds));
    text += sleeping.empty() ? "" : "\n  Asleep: " + listSizes(sleeping, kTagsNamed);
    if (parts.device >= 0)
    {
        logFailure(
            [&]
            {
                auto const capacity = parts.supply.getSource().getCapacity();
                auto const available = parts.supply.getSource().getAvailable();
                text += formatText("\n  The device has {}, of which {} is free and {} is in use outside the pool",
                    formatByteSize(capacity), formatByteSize(available),
                    formatByteSize(subtractOrZero(capacity, available + parts.supply.getReservedBytes())));
            });
    }
    return text;
}

//! `bound` says what the request has met.
template <typename Exception = OutOfMemory>
[[noreturn]] void failOutOfMemory(PoolParts& parts, Request const& request, std::string const& bound)
{
    auto const* const caller = request.timeline;
    parts.notify(
        {PoolEvent::Kind::kFAILURE, 0, request.bytes, request.tag, caller != nullptr ? caller->getStream() : nullptr});
    auto const* const hint = caller != nullptr && caller->is(Timeline::Kind::kCAPTURE)
        ? "\n  A capture can use what its stream freed earlier only if CudaStream::synchronize was called before it "
          "began"
        : "";
    fail<Exception>("{}: out of memory for {} bytes ({}) on {}: the pool has {} live, {} freed but "
                    "held, and {} reserved; {}{}{}",
        request.operation, request.bytes, formatByteSize(request.bytes), describePlace(parts.device),
        formatByteSize(parts.accounts.getTotals()[kLIVE_BYTES]), formatByteSize(parts.held.getFreedBytes()),
        formatByteSize(parts.supply.getReservedBytes()), bound, describeContents(parts, caller), hint);
}

} // namespace

TagClaim admit(PoolParts& parts, Request const& request)
{
    if (request.tag == 0)
    {
        return {nullptr, 0};
    }
    auto const& account = parts.accounts.getTags().open(request.tag);
    if (parts.device >= 0 && account.tag->isAsleep)
    {
        fail("{}: the tag {} is asleep; wake it first", request.operation, describeTag(request.tag));
    }
    // The claim comes before the check that counts, so that a hit on another thread either sees it or is seen.
    auto live = account.getLimitedBytes();
    if (account.tag->hasRoom(live, request.bytes))
    {
        TagClaim claim{account.joint, request.bytes};
        live = account.getLimitedBytes() - request.bytes;
        if (account.tag->hasRoom(live, request.bytes))
        {
            return claim;
        }
    }
    failOutOfMemory<OutOfTagsMemory>(
        parts, {request.operation, request.tag, request.bytes}, account.tag->describeLimit(live));
}

void failAtCeiling(PoolParts& parts, Request const& request, std::size_t ceiling)
{
    auto const limit = parts.supply.getLimit();
    auto bound = limit != PoolOptions::kNoLimit ? formatText("its limit is {} bytes ({})", limit, formatByteSize(limit))
                                                : "it has no limit";
    if (ceiling != limit)
    {
        bound += formatText(", and {} has room for {} bytes ({}) in all", describePlace(parts.device), ceiling,
            formatByteSize(ceiling));
    }
    failOutOfMemory(parts, request, bound);
}

} // namespace tensorhold::detail::pool
