#include "memory/pool/laneTable.h"

#include "core/invariant.h"

#include <algorithm>

namespace tensorhold::detail::pool
{
namespace
{

//! Finished timelines are dropped whenever the groups have doubled, and come to this many more.
constexpr std::size_t kLeastGroupsToDrop = 8;

//! False if nothing can be freed on the timeline again, as far as the pool can know.
bool mayGetMoreFrees(Timeline const& timeline)
{
    return timeline.is(Timeline::Kind::kHOST)
        || (timeline.is(Timeline::Kind::kKNOWN) && !timeline.getState()->isClosed())
        || (timeline.getGraph() && !timeline.getGraph()->isGone());
}

//! The caller has the group's lock.
bool isEmpty(LaneGroup const& group)
{
    return std::ranges::all_of(group.lanes, [](auto const& entry) { return entry.second.empty(); });
}

void addLanes(LaneGroup& group, std::vector<Lane*>& lanes)
{
    std::ranges::transform(group.lanes, std::back_inserter(lanes), [](auto& entry) { return &entry.second; });
}

} // namespace

LaneTable::Pause::Pause(LaneTable& table)
    : mTable{table}
{
    if (table.mPauses++ == 0)
    {
        for (auto const& [key, group] : table.mGroups)
        {
            std::scoped_lock const hitHasEnded{group->meter.lock};
        }
    }
}

LaneTable::Pause::~Pause()
{
    --mTable.mPauses;
}

LaneGroup* LaneTable::findGroup(Timeline const& timeline)
{
    auto const found = mGroups.find(timeline.getLaneKey());
    return found != mGroups.end() ? found->second : nullptr;
}

LaneGroup& LaneTable::addGroup(Timeline::LaneKey key)
{
    if (mGroups.size() >= 2 * mGroupsAfterLastDrop + kLeastGroupsToDrop)
    {
        dropFinished();
    }
    if (mUnused.empty())
    {
        mUnused.push_back(mStorage.emplace_back(std::make_unique<LaneGroup>()).get());
    }
    auto& group = *mGroups.emplace(key, mUnused.back()).first->second;
    mUnused.pop_back();
    std::scoped_lock const guard{group.meter.lock};
    group.key = key;
    return group;
}

void LaneTable::publish(LaneGroup& group, Timeline::LaneKey key) noexcept
{
    auto const hash = hashOf(key);
    auto& slots = mBuckets[hashToBits(hash, kBucketBits)].slots;
    auto const isStale = [](Slot const& each)
    {
        auto const* const named = each.group.load();
        return named == nullptr || !named->key || hashOf(*named->key) != each.hash;
    };
    auto* slot = std::ranges::find(slots, hash, [](Slot const& each) { return each.hash.load(); });
    if (slot != slots.end() && slot->group == &group)
    {
        return;
    }
    slot = slot != slots.end() ? slot : std::ranges::find_if(slots, isStale);
    slot = slot != slots.end() ? slot : &slots[mEvictions++ % slots.size()];
    slot->group = &group;
    slot->hash = hash;
}

Lane& LaneTable::findOrAdd(Timeline const& timeline, ArenaId arena)
{
    auto* const known = findGroup(timeline);
    auto& group = known != nullptr ? *known : addGroup(timeline.getLaneKey());
    if (!timeline.is(Timeline::Kind::kCAPTURE))
    {
        publish(group, timeline.getLaneKey());
    }
    std::scoped_lock const guard{group.meter.lock};
    markStocked(group);
    return group.lanes.try_emplace(arena, timeline, arena, group.meter.lock).first->second;
}

void LaneTable::takeArrivals()
{
    // They come first, since what was just freed is the likeliest to be wanted.
    while (auto* group = mArrivals.load())
    {
        mStocked.push_front(group);
        // Only this thread takes from the list, so no group leaves it and comes back in between.
        if (!mArrivals.compare_exchange_strong(group, group->nextArrival))
        {
            mStocked.pop_front();
        }
    }
}

std::vector<Lane*> LaneTable::listStocked(std::size_t mostGroups)
{
    takeArrivals();
    std::vector<Lane*> lanes;
    for (std::size_t index = 0; index < std::min(mostGroups, mStocked.size()); ++index)
    {
        addLanes(*mStocked[index], lanes);
    }
    return lanes;
}

void LaneTable::turnOver(std::size_t mostGroups, Lane const* caller)
{
    if (mostGroups == kAll)
    {
        takeArrivals();
    }
    auto const* const kept = caller != nullptr ? findGroup(caller->getTimeline()) : nullptr;
    for (auto count = std::min(mostGroups, mStocked.size()); count > 0; --count)
    {
        auto* const group = mStocked.front();
        std::scoped_lock const guard{group->meter.lock};
        if (group == kept || !isEmpty(*group))
        {
            mStocked.push_back(group);
        }
        else
        {
            group->isStocked = false;
        }
        mStocked.pop_front();
    }
}

void LaneTable::dropFinished()
{
    for (auto next = mGroups.begin(); next != mGroups.end();)
    {
        auto const entry = next++;
        auto& group = *entry->second;
        // Destroyed without the lock, since the end of a fence may be a driver call.
        std::map<ArenaId, Lane> lanes;
        {
            std::scoped_lock const guard{group.meter.lock};
            if (group.isStocked || (!group.lanes.empty() && mayGetMoreFrees(group.lanes.begin()->second.getTimeline())))
            {
                continue;
            }
            group.key.reset();
            group.recent = {};
            lanes.swap(group.lanes);
        }
        mGroups.erase(entry);
        mUnused.push_back(&group);
        for (auto const& [arena, lane] : lanes)
        {
            if (lane.hasWork() && !lane.getTimeline().is(Timeline::Kind::kCAPTURE))
            {
                auto end = lane.getLastWork();
                auto const key = end.waitsForWholeDevice() ? Timeline::Key::ofDevice(end.getDevice()) : Timeline::Key{};
                mForgottenWork.add({std::move(end), key});
            }
        }
    }
    mGroupsAfterLastDrop = mGroups.size();
}

void LaneTable::eraseLanesIn(ArenaId arena)
{
    for (auto const& [key, group] : mGroups)
    {
        if (group->lanes.contains(arena))
        {
            std::unique_lock guard{group->meter.lock};
            group->recent = {};
            auto const lane = group->lanes.extract(arena);
            guard.unlock();
        }
    }
}

std::vector<Lane*> LaneTable::listAll()
{
    std::vector<Lane*> lanes;
    for (auto const& [key, group] : mGroups)
    {
        addLanes(*group, lanes);
    }
    return lanes;
}

std::vector<Meter*> LaneTable::listMeters()
{
    std::vector<Meter*> meters;
    std::ranges::transform(mStorage, std::back_inserter(meters), [](auto const& group) { return &group->meter; });
    return meters;
}

void LaneTable::validate()
{
    takeArrivals();
    require(mGroups.size() + mUnused.size() == mStorage.size(), "a group of lanes is in use or unused");
    std::size_t stocked = 0;
    for (auto const& [key, group] : mGroups)
    {
        std::scoped_lock const guard{group->meter.lock};
        require(group->key == key, "a group of lanes has its timeline's key");
        require(group->isStocked || isEmpty(*group), "a group that has free memory is stocked");
        stocked += group->isStocked ? 1 : 0;
    }
    require(stocked == mStocked.size(), "the stocked groups are listed");
}

} // namespace tensorhold::detail::pool
