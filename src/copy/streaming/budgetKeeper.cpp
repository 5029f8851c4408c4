#include "copy/streaming/budgetKeeper.h"

#include "core/sizeMath.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>

namespace tensorhold::streaming
{

BudgetKeeper::BudgetKeeper(
    GroupStore& store, std::vector<Demand> demands, std::size_t granularity, std::size_t otherBytes)
    : mStore{store}
    , mDemands{std::move(demands)}
    , mGranularity{granularity}
    , mOtherBytes{otherBytes}
{
}

void BudgetKeeper::setBudget(std::size_t bytes)
{
    auto const earlierBudget = mPresentBudget;
    try
    {
        rearrange(mDemands, bytes, false, "these weights");
    }
    catch (OutOfMemory const&)
    {
        // A plan whose pages are not there would fail in every acquire.
        if (earlierBudget != 0 && earlierBudget < bytes)
        {
            detail::logFailure([&] { rearrange(mDemands, earlierBudget, false, "these weights"); });
        }
        throw;
    }
    mBudget = bytes;
}

void BudgetKeeper::prefer(std::span<std::size_t const> groups)
{
    auto demands = mDemands;
    ++mLastPreference;
    std::ranges::for_each(groups, [&](std::size_t group) { demands[group].preference = mLastPreference; });
    // The least budget depends a little on the ranking, and a preference is only a wish.
    auto const least = findLeastBudget(demands);
    if (least > mBudget)
    {
        return;
    }
    auto const earlierBudget = mPresentBudget;
    auto const earlierDemands = mDemands;
    try
    {
        rearrange(demands, mBudget, true, "these weights");
    }
    catch (OutOfMemory const&)
    {
        if (earlierBudget >= mBudget)
        {
            throw;
        }
        // The memory that was yielded is still in use.
        rearrange(least <= earlierBudget ? demands : earlierDemands, earlierBudget, true, "these weights");
    }
}

bool BudgetKeeper::needsPlace(std::size_t group) const noexcept
{
    auto const* const slot = mStore.findSlot(group);
    auto const isInTheWay
        = [&](auto const& held) { return held.first != group && mStore.findSlot(held.first) == slot; };
    return slot == nullptr || (!mStore.isResident(group) && std::ranges::any_of(mHolders, isInTheWay));
}

void BudgetKeeper::findPlace(std::size_t group)
{
    // Remembering earlier clashes keeps a group from going back and forth between two slots.
    auto others = mHeldWith[group];
    for (auto const& [held, count] : mHolders)
    {
        if (!mStore.isResident(held))
        {
            others.insert(held);
        }
    }
    auto demands = mDemands;
    auto& slot = demands[group].slot;
    while (std::ranges::any_of(others, [&](std::size_t other) { return demands[other].slot == slot; }))
    {
        ++slot;
    }
    auto const budget = std::max(mPresentBudget, std::min(findLeastBudget(demands), mBudget));
    rearrange(std::move(demands), budget, mLastPreference != 0, "the weights that are in use at once");
    std::ranges::for_each(others, [&](std::size_t other) { mHeldWith[other].insert(group); });
    mHeldWith[group] = std::move(others);
}

bool BudgetKeeper::yield(std::size_t neededBytes, std::size_t wantedBytes)
{
    StreamerStats stats;
    mStore.report(stats);
    auto const least = findLeastBudget(mDemands) - mOtherBytes;
    if (stats.gpuBytes <= least || stats.gpuBytes - least < neededBytes)
    {
        return false;
    }
    rearrange(mDemands, std::max(least, subtractOrZero(stats.gpuBytes, wantedBytes)) + mOtherBytes,
        mLastPreference != 0, "these weights");
    return true;
}

void BudgetKeeper::checkHeld(std::size_t group) const
{
    if (!isHeld(group))
    {
        fail("WeightStreamer::release: group {} is not held", group);
    }
}

void BudgetKeeper::removeHolder(std::size_t group)
{
    if (--mHolders.at(group) == 0)
    {
        mHolders.erase(group);
    }
}

std::vector<Demand> BudgetKeeper::fixHeldGroups(std::vector<Demand> demands) const
{
    for (auto const& [group, count] : mHolders)
    {
        demands[group].isResident = mStore.isResident(group);
        demands[group].leastSlotBytes = mStore.findSlot(group)->plannedBytes;
    }
    return demands;
}

std::size_t BudgetKeeper::findLeastBudget(std::vector<Demand> const& demands) const
{
    return BudgetPlanner{fixHeldGroups(demands), mGranularity}.getLeastBudget() + mOtherBytes;
}

void BudgetKeeper::rearrange(
    std::vector<Demand> demands, std::size_t budget, bool keepsCopies, std::string_view purpose)
{
    BudgetPlanner const planner{fixHeldGroups(demands), mGranularity};
    if (auto const least = planner.getLeastBudget() + mOtherBytes; budget < least)
    {
        fail("a budget of {} bytes ({}) is too small for {}: the least that would do is {} bytes ({})", budget,
            formatByteSize(budget), purpose, least, formatByteSize(least));
    }
    ++mRearrangements;
    auto const plan = planner.plan(budget - mOtherBytes);
    mStore.vacate(plan, demands);
    // Only now has every group whose slot's number changes left the old slot.
    mDemands = std::move(demands);
    mPresentBudget = budget;
    mStore.occupy(plan, mDemands, keepsCopies);
}

void BudgetKeeper::report(StreamerStats& stats) const
{
    stats.budget = std::max(mBudget, mPresentBudget);
    stats.leastBudget = BudgetPlanner{mDemands, mGranularity}.getLeastBudget() + mOtherBytes;
    stats.rearrangements = mRearrangements;
}

} // namespace tensorhold::streaming
