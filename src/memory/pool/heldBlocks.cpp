#include "memory/pool/heldBlocks.h"

#include <algorithm>
#include <utility>

namespace tensorhold::detail::pool
{
namespace
{

using Kind = Timeline::Kind;

bool lacksDeviceFence(UseSet const& uses)
{
    return std::ranges::any_of(uses.list(), [](Use const& use) { return use.end.waitsForWholeDevice(); });
}

} // namespace

void HeldBlocks::addUse(Address live, Use use)
{
    mLive[live].uses.add(std::move(use));
}

void HeldBlocks::addUseOfFreed(Address address, Use use)
{
    mFreedByAddress.find(address)->value->uses.add(std::move(use));
}

bool HeldBlocks::extendUse(Address live, StreamState const& stream)
{
    auto const found = mLive.find(live);
    return found != mLive.end() && found->second.uses.extend(stream);
}

void HeldBlocks::addOrigin(Address block, Timeline const& timeline)
{
    mLive[block].origin = timeline.getGraph();
}

UseSet const* HeldBlocks::findUses(Address live) const
{
    auto const found = mLive.find(live);
    return found != mLive.end() ? &found->second.uses : nullptr;
}

UseSet HeldBlocks::findFreedUses(Address address) const
{
    auto const* const found = mFreedByAddress.find(address);
    return found != nullptr ? found->value->uses : UseSet{};
}

void HeldBlocks::dropUses(Address live)
{
    mLive.erase(live);
}

bool HeldBlocks::dismissIfOnlyUsedBy(Address block, Timeline const& timeline)
{
    auto const found = mLive.find(block);
    if (found == mLive.end())
    {
        return !timeline.is(Kind::kCAPTURE);
    }
    // A capture may reuse only what it allocated: each launch expects to find the contents of older blocks.
    auto const& [uses, origin] = found->second;
    bool const hasSameGraph = timeline.is(Kind::kCAPTURE) ? origin && origin == timeline.getGraph() : !origin;
    auto const isOthers = [&](Use const& use) { return use.timeline != timeline.getKey() && !use.end.wasReached(); };
    if (!hasSameGraph || uses.hasHold() || std::ranges::any_of(uses.list(), isOthers))
    {
        return false;
    }
    mLive.erase(found);
    return true;
}

UseSet HeldBlocks::takeUses(Address block)
{
    auto entry = mLive.extract(block);
    if (entry.empty())
    {
        return {};
    }
    auto& [uses, origin] = entry.mapped();
    if (origin)
    {
        uses.add({Milestone::ofGraph(origin)});
    }
    return std::move(uses);
}

UseSet& HeldBlocks::retire(Freed freed, UseSet uses)
{
    auto const entry = mFreed.add(std::move(freed), std::move(uses));
    mFreedByAddress.insert(entry->item.addresses, entry);
    mFreedBytes += entry->item.addresses.size();
    return entry->uses;
}

void HeldBlocks::setAside(Range block, Timeline const& timeline)
{
    auto const key = timeline.getKey();
    auto uses = takeUses(block.begin);
    if (timeline.is(Kind::kCAPTURE))
    {
        uses.add({timeline.mark(), key});
    }
    bool const goesHome = timeline.spansDevice() && !timeline.is(Kind::kCAPTURE);
    // For a capture, this stands for what the stream ran before it.
    uses.add({timeline.markLater(), key, true, goesHome});
    auto& kept = retire({block, goesHome ? std::optional{timeline} : std::nullopt}, std::move(uses));
    if (timeline.is(Kind::kFOREIGN) && !goesHome)
    {
        // The stream is known to be alive during this call, so an event on it can replace the whole device's.
        Use precise{timeline.mark(), key};
        kept.eraseIf([key](Use const& use) { return use.timeline == key; });
        kept.add(std::move(precise));
    }
    kept.placeFences();
}

void HeldBlocks::setAside(Range block, int device)
{
    auto uses = takeUses(block.begin);
    uses.add(UseSet::ofDevice(device));
    retire({block}, std::move(uses));
}

void HeldBlocks::setAsidePages(Range pages, UseSet uses)
{
    mMayHaveUnfencedPages |= lacksDeviceFence(retire({pages, std::nullopt, true}, std::move(uses)));
}

Fences HeldBlocks::fencePages(DeviceFences& deviceFences, Range except)
{
    Fences fences;
    if (mMayHaveUnfencedPages)
    {
        mFreed.forEachWaiting(
            [&](auto& entry)
            {
                if (entry.item.isOfReservation && lacksDeviceFence(entry.uses)
                    && !except.contains(entry.item.addresses))
                {
                    entry.uses.listFences(deviceFences, fences);
                }
            });
        mMayHaveUnfencedPages = false;
        mFreed.forEach([this](auto const& entry)
            { mMayHaveUnfencedPages |= entry.item.isOfReservation && lacksDeviceFence(entry.uses); });
    }
    return fences;
}

UseSet HeldBlocks::takeBack(Range range)
{
    UseSet uses;
    while (auto const* const found = mFreedByAddress.findOverlap(range))
    {
        auto const whole = found->range;
        auto const entry = mFreed.take(found->value);
        mFreedByAddress.extract(whole.begin);
        mFreedBytes -= whole.size();
        uses.add(entry.uses);
        for (auto const rest : {Range{whole.begin, range.begin}, Range{range.end, whole.end}})
        {
            if (rest.begin < rest.end)
            {
                setAsidePages(rest, entry.uses);
            }
        }
    }
    return uses;
}

void HeldBlocks::collect(
    DeviceFences& deviceFences, std::function<void(Range, Timeline const*)> const& release, std::size_t mostMisses)
{
    for (auto const& entry : mFreed.takeFinished(deviceFences, mostMisses))
    {
        auto const& freed = entry.item;
        mFreedByAddress.extract(freed.addresses.begin);
        mFreedBytes -= freed.addresses.size();
        release(freed.addresses, freed.home && !entry.uses.wasOver() ? &*freed.home : nullptr);
    }
}

std::vector<HeldBlocks::Waiting> HeldBlocks::listWaitingBlocks(DeviceFences& deviceFences)
{
    std::vector<Waiting> blocks;
    mFreed.forEachWaiting(
        [&](auto& entry)
        {
            if (Fences fences; entry.uses.listFences(deviceFences, fences))
            {
                blocks.push_back({entry.item.addresses, std::move(fences)});
            }
        });
    return blocks;
}

Fences HeldBlocks::listFences(DeviceFences& deviceFences)
{
    return mFreed.listFences(deviceFences);
}

std::vector<Range> HeldBlocks::listFreed() const
{
    std::vector<Range> ranges;
    mFreed.forEach([&ranges](auto const& entry) { ranges.push_back(entry.item.addresses); });
    return ranges;
}

HeldBlocks::Reasons HeldBlocks::explain() const
{
    Reasons reasons;
    mFreed.forEach(
        [&reasons](auto const& entry)
        {
            auto& waitingForWork = entry.uses.waitsForGraph() ? reasons.graphs : reasons.streams;
            (entry.uses.hasHold() ? reasons.holds : waitingForWork) += entry.item.addresses.size();
        });
    return reasons;
}

void HeldBlocks::validate() const
{
    mFreed.validate();
    for (auto const& [address, live] : mLive)
    {
        live.uses.validate();
    }
    std::size_t bytes = 0;
    for (auto const range : requireDisjoint(listFreed(), "no address is held twice"))
    {
        bytes += range.size();
    }
    require(mFreedByAddress.size() == listFreed().size(), "each held block can be found by its address");
    require(bytes == mFreedBytes, "the held bytes are those of the held blocks");
}

} // namespace tensorhold::detail::pool
