// What each tag has in a pool.

#include "core/fail.h"
#include "memory/pool/poolCore.h"

namespace tensorhold::detail::pool
{

PoolCore::TagState& PoolCore::stateOf(TagId tag)
{
    while (mTags.size() <= tag)
    {
        auto& next = tagOf(static_cast<TagId>(mTags.size()));
        auto const memory = mDevice >= 0 ? MemoryType::kGPU : MemoryType::kCPU;
        mTags.push_back({&next, mIsInLedger ? &next.jointTallyIn(memory, mDevice) : &mOwnTallies.emplace_back()});
    }
    return mTags[tag];
}

void PoolCore::admit(Request const& request)
{
    if (request.tag == 0)
    {
        return;
    }
    auto const& state = stateOf(request.tag);
    if (mDevice >= 0 && state.tag->isAsleep)
    {
        fail("{}: the tag {} is asleep; wake it first", request.operation, describeTag(request.tag));
    }
    if (auto const live = state.getLimitedBytes(); !state.tag->hasRoom(live, request.bytes))
    {
        failOutOfMemory(request, state.tag->describeLimit(live));
    }
}

ArenaId PoolCore::chooseArena(Label label, ArenaId asked)
{
    if (label.tag == 0 || mDevice < 0 || !tagOf(label.tag).isSleepable || label.purpose != Purpose::kUSER
        || asked != ArenaId::kDEFAULT)
    {
        return asked;
    }
    auto& arena = stateOf(label.tag).arena;
    return arena != ArenaId::kDEFAULT ? arena : arena = addHiddenArena(label.tag);
}

std::vector<Zone*> PoolCore::listZonesOf(TagId tag)
{
    std::vector<Zone*> owned;
    for (auto& [arena, zones] : mArenas)
    {
        for (auto& zone : zones)
        {
            zone.owner == tag ? owned.push_back(&zone) : void();
        }
    }
    return owned;
}

void PoolCore::addTagUsage(std::span<TagStats> all)
{
    auto const guard = lock("getTagStats");
    std::vector<std::size_t> ownPages(all.size() + 1);
    for (auto const& [serial, page] : mPages.getPages())
    {
        if (auto const owner = mPages.regionOf(page.at)->zone->owner; page.handle && owner < ownPages.size())
        {
            ownPages[owner] += page.size;
        }
    }
    for (std::size_t tag = 1; tag < std::min(mTags.size(), ownPages.size()); ++tag)
    {
        auto const& [info, joint, tally, arena, isDormant] = mTags[tag];
        auto& stats = all[tag - 1];
        auto& usage = mDevice >= 0 ? stats.gpu : stats.cpu;
        (isDormant ? stats.sleepingBytes : usage.liveBytes) += tally.liveBytes;
        usage.peakBytes += mIsInLedger ? 0 : joint->peakBytes.load();
        usage.reservedBytes += std::max(ownPages[tag], isDormant ? 0 : tally.roundedBytes);
    }
}

} // namespace tensorhold::detail::pool
