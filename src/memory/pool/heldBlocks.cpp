#include "memory/pool/heldBlocks.h"

#include "memory/useGeneration.h"

#include <algorithm>
#include <set>
#include <utility>

namespace tensorhold::detail::pool
{

using Kind = Timeline::Kind;

void HeldBlocks::addUse(Address block, Timeline::Key timeline, Milestone end, bool untilFreed)
{
    Use use{timeline, std::move(end), untilFreed};
    auto& uses = mRecords[block].uses;
    auto const earlier = std::ranges::find(uses, use.timeline, &Use::timeline);
    if (earlier != uses.end())
    {
        if (!earlier->untilFreed && (untilFreed || use.end.covers(earlier->end)))
        {
            *earlier = std::move(use);
        }
        return;
    }
    // A long-lived block may meet any number of short-lived streams and graphs.
    constexpr std::size_t kPruneEvery = 32;
    if (uses.size() % kPruneEvery == kPruneEvery - 1)
    {
        uses = pruned(uses);
    }
    uses.push_back(std::move(use));
}

std::vector<HeldBlocks::Use> HeldBlocks::pruned(std::vector<Use> const& uses)
{
    ++gUseGeneration;
    DeviceFences none{DeviceFences::For::kNOTHING};
    std::vector<Use> kept;
    std::set<int> wholeDevices;
    for (auto const& use : uses)
    {
        if (use.end.waitsForWholeDevice())
        {
            wholeDevices.insert(use.end.getDevice());
        }
        // A copy is polled, since the use's own fence must not be placed before the block is freed.
        else if ((use.untilFreed && use.end.mayGetMoreWork()) || !Milestone{use.end}.poll(none))
        {
            kept.push_back(use);
        }
    }
    for (auto const device : wholeDevices)
    {
        kept.push_back({{}, Milestone::ofDevice(device), true});
    }
    return kept;
}

bool HeldBlocks::extendUse(Address block, StreamState const& stream)
{
    for (auto& use : mRecords[block].uses)
    {
        if (use.end.getUnfencedStream() == &stream)
        {
            use.end.extend();
            return true;
        }
    }
    return false;
}

void HeldBlocks::addOrigin(Address block, Timeline const& timeline)
{
    mRecords[block].origin = timeline.getGraph();
}

void HeldBlocks::addHold(Address block, HoldOn what)
{
    auto& record = mRecords[block];
    ++record.holds;
    record.holdsOnPages += what == HoldOn::kPAGES ? 1 : 0;
}

void HeldBlocks::dropHold(Address block, HoldOn what)
{
    auto& record = mRecords.at(block);
    record.holdsOnPages -= what == HoldOn::kPAGES ? 1 : 0;
    if (--record.holds == 0 && !record.freed.empty())
    {
        enqueue(block, record);
    }
}

bool HeldBlocks::dismissIfOnlyUsedBy(Address block, Timeline const& timeline)
{
    auto const found = mRecords.find(block);
    if (found == mRecords.end())
    {
        return !timeline.is(Kind::kCAPTURE);
    }
    // A capture may reuse only what it allocated: each launch expects to find the contents of older blocks.
    auto const& record = found->second;
    bool const sameGraph
        = timeline.is(Kind::kCAPTURE) ? record.origin && record.origin == timeline.getGraph() : !record.origin;
    if (record.holds != 0 || !sameGraph
        || std::ranges::any_of(record.uses, [&](Use const& use) { return use.timeline != timeline.getKey(); }))
    {
        return false;
    }
    mRecords.erase(found);
    return true;
}

HeldBlocks::Record& HeldBlocks::markFreed(Range block, Use last)
{
    auto& record = mRecords[block.begin];
    record.uses.push_back(std::move(last));
    if (record.origin)
    {
        record.uses.push_back({{}, Milestone::ofGraph(record.origin)});
    }
    for (auto& use : record.uses)
    {
        if (use.untilFreed)
        {
            use.end.extend();
        }
    }
    record.freed = block;
    mFreedBytes += block.size();
    if (record.holds == 0)
    {
        enqueue(block.begin, record);
    }
    return record;
}

void HeldBlocks::setAside(Range block, Timeline const& timeline)
{
    if (timeline.is(Kind::kCAPTURE))
    {
        mRecords[block.begin].uses.push_back({timeline.getKey(), timeline.mark()});
    }
    bool const goesHome = timeline.spansDevice() && !timeline.is(Kind::kCAPTURE);
    // For a capture, this stands for what the stream ran before it.
    auto& record = markFreed(block, {timeline.getKey(), timeline.markLater(), true, goesHome});
    if (goesHome)
    {
        record.home = timeline;
    }
    for (auto& use : record.uses)
    {
        if (timeline.is(Kind::kFOREIGN) && !goesHome && use.timeline == timeline.getKey())
        {
            use.end = timeline.mark();
        }
        use.end.place();
    }
}

void HeldBlocks::setAside(Range block, int device)
{
    markFreed(block, {{}, Milestone::ofDevice(device)});
}

void HeldBlocks::setAsideTail(Address block, Range tail, int device)
{
    if (auto const whole = mRecords.find(block); whole != mRecords.end())
    {
        auto uses = whole->second.uses;
        mRecords[tail.begin].uses = std::move(uses);
    }
    markFreed(tail, {{}, device >= 0 ? Milestone::ofDevice(device) : Milestone{}});
}

Range HeldBlocks::takeBack(Address address)
{
    auto const found = mRecords.find(address);
    if (found == mRecords.end())
    {
        return {};
    }
    auto const tail = found->second.freed;
    erase(address);
    std::erase(mAwaitingFences, address);
    std::erase(mAwaitingGraphs, address);
    return tail;
}

std::size_t HeldBlocks::countHolds(Address block) const
{
    auto const found = mRecords.find(block);
    return found != mRecords.end() ? found->second.holds : 0;
}

bool HeldBlocks::hasHoldOnPages(Address block) const
{
    auto const found = mRecords.find(block);
    return found != mRecords.end() && found->second.holdsOnPages != 0;
}

HeldBlocks::Reasons HeldBlocks::explain() const
{
    Reasons reasons;
    for (auto const& [block, record] : mRecords)
    {
        bool const hasGraph = std::ranges::any_of(record.uses, [](Use const& use) { return use.end.waitsForGraph(); });
        (record.holds != 0 ? reasons.holds : hasGraph ? reasons.graphs : reasons.streams) += record.freed.size();
    }
    return reasons;
}

void HeldBlocks::enqueue(Address block, Record const& record)
{
    bool const hasGraph = std::ranges::any_of(record.uses, [](Use const& use) { return use.end.waitsForGraph(); });
    (hasGraph ? mAwaitingGraphs : mAwaitingFences).push_back(block);
}

void HeldBlocks::erase(Address block)
{
    auto const found = mRecords.find(block);
    mFreedBytes -= found->second.freed.size();
    mRecords.erase(found);
}

void HeldBlocks::collect(DeviceFences& deviceFences, std::function<void(Range, Timeline const*)> const& release)
{
    if (auto const gone = GraphLifetime::goneCount(); std::exchange(mGraphsGone, gone) != gone)
    {
        for (auto const block : std::exchange(mAwaitingGraphs, {}))
        {
            enqueue(block, mRecords.at(block));
        }
    }

    // Once a stream is found to lag, its later fences are not worth a query.
    std::set<Timeline::Key> lagging;
    DeviceFences none{DeviceFences::For::kNOTHING};
    auto const isOver = [&](Use& use)
    {
        if (use.isUnannounced)
        {
            static_cast<void>(use.end.poll(none));
            return true;
        }
        if (!use.end.wasReached() && !lagging.contains(use.timeline) && !use.end.poll(deviceFences)
            && !use.end.waitsForWholeDevice())
        {
            lagging.insert(use.timeline);
        }
        return use.end.wasReached();
    };
    // Polls, which can throw, all come before any change.
    std::vector<Address> over;
    std::vector<Address> waiting;
    for (auto const block : mAwaitingFences)
    {
        (std::ranges::all_of(mRecords.at(block).uses, isOver) ? over : waiting).push_back(block);
    }
    mAwaitingFences = std::move(waiting);
    for (auto const block : over)
    {
        auto const& record = mRecords.at(block);
        bool const isIdle = std::ranges::all_of(record.uses, [](Use const& use) { return use.end.wasReached(); });
        release(record.freed, isIdle ? nullptr : &record.home.value());
        erase(block);
    }
}

std::optional<Fences> HeldBlocks::findFences(Address block, DeviceFences& deviceFences)
{
    Fences fences;
    for (auto& use : mRecords.at(block).uses)
    {
        if (auto fence = use.end.fence(deviceFences))
        {
            fences.push_back(std::move(fence));
        }
        else if (!use.end.poll(deviceFences))
        {
            return std::nullopt;
        }
    }
    return fences;
}

std::vector<HeldBlocks::Waiting> HeldBlocks::listWaiting(DeviceFences& deviceFences)
{
    std::vector<Waiting> result;
    for (auto const block : mAwaitingFences)
    {
        if (auto fences = findFences(block, deviceFences))
        {
            result.push_back({mRecords.at(block).freed, std::move(*fences)});
        }
    }
    return result;
}

void HeldBlocks::listFences(DeviceFences& deviceFences, Fences& fences)
{
    for (auto& [block, record] : mRecords)
    {
        for (auto& use : record.uses)
        {
            if (auto fence = record.freed.empty() ? nullptr : use.end.fence(deviceFences))
            {
                fences.push_back(std::move(fence));
            }
        }
    }
}

void HeldBlocks::forget(Address block)
{
    erase(block);
    mAwaitingFences.erase(std::ranges::find(mAwaitingFences, block));
}

std::vector<Range> HeldBlocks::listFreed() const
{
    std::vector<Range> blocks;
    for (auto const& entry : mRecords)
    {
        if (!entry.second.freed.empty())
        {
            blocks.push_back(entry.second.freed);
        }
    }
    return blocks;
}

} // namespace tensorhold::detail::pool
