#include "copy/streaming/budgetPlan.h"

#include "copy/backup/pipeline.h"
#include "core/sizeMath.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace tensorhold::streaming
{

BudgetPlanner::BudgetPlanner(std::vector<Demand> demands, std::size_t granularity)
    : mDemands{std::move(demands)}
    , mGranularity{granularity}
{
    std::vector<std::size_t> sizes;
    std::ranges::transform(mDemands, std::back_inserter(sizes), &Demand::bytes);
    std::ranges::sort(sizes, std::greater{});
    auto const third = std::reduce(sizes.begin(), sizes.end()) / 3;
    for (std::size_t index = 0, larger = 0; index < sizes.size() && larger < third; larger += sizes[index++])
    {
        mUsualBytes = sizes[index];
    }
    // The ring is also the staging for packing, and its pages hold the key for the check of writes.
    auto const largestPiece = std::min<std::size_t>(sizes.empty() ? 0 : sizes.front(), BackupPipeline::kLargestPiece);
    mLeastRing = roundUp(BackupPipeline::countStagingBytes(largestPiece) + kernels::kKeyBytes, mGranularity);
    rank();
    listChoices();
}

void BudgetPlanner::rank()
{
    auto const claimOf = [this](std::size_t group)
    {
        auto const& demand = mDemands[group];
        int const obligation = demand.isResident ? (*demand.isResident ? 1 : -1) : 0;
        // An unusually large group, such as an embedding, would need a large slot for its sake alone.
        auto const unusualBytes = demand.bytes > mUsualBytes ? demand.bytes : 0;
        // Any start of an order by multiples of the golden ratio is spread evenly over the cycle, so that the link has
        // work during the resident groups too.
        return std::tuple{obligation, demand.preference, unusualBytes, ~hashToBits(group, 64)};
    };
    mRanking.resize(mDemands.size());
    std::iota(mRanking.begin(), mRanking.end(), 0);
    std::ranges::sort(mRanking, std::greater{}, claimOf);
}

void BudgetPlanner::listChoices()
{
    Choice choice{mDemands.size()};
    std::ranges::for_each(mDemands, [&choice](Demand const& demand) { choice.bytes += demand.bytes; });
    // Once anything is streamed, the GPU needs page tables for the pinned memory: 2 MiB for each GiB.
    auto pageTableBytes = choice.bytes / 512 / mGranularity * mGranularity;
    std::map<std::size_t, std::size_t> slotBytes;
    while (true)
    {
        auto const* const last = choice.residentCount != 0 ? &mDemands[mRanking[choice.residentCount - 1]] : nullptr;
        if (last == nullptr || last->isResident != false)
        {
            mChoices.push_back(choice);
        }
        if (last == nullptr || last->isResident == true)
        {
            return;
        }
        auto& slot = slotBytes[last->slot];
        auto const grown = std::max({slot, last->bytes, last->leastSlotBytes});
        choice.bytes = choice.bytes - last->bytes + (grown - slot);
        slot = grown;
        choice.bytes += std::exchange(pageTableBytes, 0);
        choice.largestStreamed = std::max(choice.largestStreamed, last->bytes);
        --choice.residentCount;
    }
}

std::size_t BudgetPlanner::countLeastBytes(Choice const& choice) const noexcept
{
    return choice.bytes + (choice.largestStreamed != 0 ? mLeastRing : 0);
}

std::size_t BudgetPlanner::findWantedRing(Choice const& choice, std::size_t budget) const noexcept
{
    // It holds the next group whole while this one runs, or several small ones.
    constexpr std::size_t kForSmallGroups = 64 * kMiB;
    auto const wanted
        = std::max({mLeastRing, std::min(choice.largestStreamed, mUsualBytes), std::min(kForSmallGroups, budget / 8)});
    return choice.largestStreamed != 0 ? wanted / mGranularity * mGranularity : 0;
}

std::size_t BudgetPlanner::getLeastBudget() const
{
    return countLeastBytes(std::ranges::min(mChoices, {}, [this](auto const& each) { return countLeastBytes(each); }));
}

BudgetPlan BudgetPlanner::plan(std::size_t budget) const
{
    auto choice = std::ranges::find_if(
        mChoices, [&](Choice const& each) { return each.bytes + findWantedRing(each, budget) <= budget; });
    if (choice == mChoices.end())
    {
        choice = std::ranges::min_element(mChoices, {}, [this](Choice const& each) { return countLeastBytes(each); });
    }

    BudgetPlan plan{std::vector<bool>(mDemands.size()), {}, 0, mLeastRing};
    for (std::size_t place = 0; place < mRanking.size(); ++place)
    {
        auto const& demand = mDemands[mRanking[place]];
        plan.isResident[mRanking[place]] = place < choice->residentCount;
        if (place >= choice->residentCount)
        {
            auto& slot = plan.slotBytes[demand.slot];
            slot = std::max({slot, demand.bytes, demand.leastSlotBytes});
        }
    }
    auto const rest = (budget - choice->bytes) / mGranularity * mGranularity;
    if (choice->largestStreamed != 0)
    {
        plan.ringBytes = std::min(rest, 2 * findWantedRing(*choice, budget));
    }
    else if (rest >= mLeastRing)
    {
        plan.ringBytes = mLeastRing;
    }
    return plan;
}

} // namespace tensorhold::streaming
