#include "memory/pages/planner.h"

#include "core/sizeMath.h"
#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

namespace tensorhold::detail::pool
{
namespace
{

// The costs of a plan's steps. A driver call costs about the same for a page of any size. Growing beyond the headroom
// costs more than the moves that could avoid it.
// An unmap takes less time than a map, but loses an alias that would save a later move.
constexpr double kMapCost = 1.0;
constexpr double kCreateCost = 0.9;
constexpr double kUnmapCost = 2.0;
constexpr double kReturnCost = 0.002;
constexpr double kExcessCostPerByte = 4.0 / kMiB;

//! Of very many, a plan considers this many.
constexpr std::size_t kMostVacancies = 24;

constexpr std::size_t kNoSpare = std::numeric_limits<std::size_t>::max();

//! A mapping, as the planner sees it.
struct Slot
{
    Range addresses;
    std::size_t spare{}; //!< Its page's index among the spares, or kNoSpare.
    std::uint64_t run{};
    bool isAlias{};
    bool isFixed{}; //!< No other page can be put here.
};

//! Addresses to be backed from `need.begin` to at least `need.end`, and no further than `limit`.
struct Gap
{
    Range need;
    Address limit{};
};

class Planner
{
public:
    Planner(PageMap const& pages, std::vector<SparePage> const& spares, std::size_t size, Budget const& budget)
        : mPages{pages}
        , mSpares{spares}
        , mSize{size}
        , mBudget{budget}
        , mTakenIn(spares.size())
    {
        // Highest first: placement favours low addresses, so the pages there are the first to be missed.
        for (auto index = spares.size(); index-- > 0;)
        {
            spares[index].page->spareIndex = index;
            if (budget.mayMove(spares[index]))
            {
                mSparesBySize[std::countr_zero(spares[index].page->size)].push_back(index);
            }
        }
    }

    //! Tries the block at each position in `stretch` where pages give way to aliases, to gaps or to another run.
    void explore(Range stretch)
    {
        loadSlots(stretch);
        consider(stretch.begin, stretch);
        Slot const* previous = nullptr;
        for (auto const& slot : mSlots)
        {
            bool const continues = previous != nullptr && previous->addresses.end == slot.addresses.begin
                && previous->isAlias == slot.isAlias && (!slot.isAlias || previous->run == slot.run)
                && previous->isFixed == slot.isFixed;
            if (!continues && slot.addresses.begin > stretch.begin)
            {
                consider(slot.addresses.begin, stretch);
            }
            previous = &slot;
        }
        if (previous != nullptr)
        {
            consider(previous->addresses.end < stretch.end ? previous->addresses.end : stretch.end - mSize, stretch);
        }
    }

    [[nodiscard]] std::optional<Plan> finish()
    {
        if (mBest)
        {
            std::ranges::sort(mBest->placements, {}, [](Placement const& placement) { return placement.to.begin; });
        }
        return std::move(mBest);
    }

private:
    void loadSlots(Range stretch)
    {
        mSlots.clear();
        for (auto const& [address, mapping] : mPages.mappingsIn(stretch))
        {
            auto const spare = mapping.page->spareIndex;
            bool const isSpare = spare < mSpares.size() && mSpares[spare].page == mapping.page;
            mSlots.push_back({mapping.addresses, isSpare ? spare : kNoSpare, mapping.run, mapping.isAlias(),
                !mapping.isAlias() || mapping.mayBeInUse() || mBudget.keepsAliases});
        }
    }

    void consider(Address block, Range stretch)
    {
        if (block + mSize > stretch.end)
        {
            return;
        }
        ++mAttempt;
        mCost = 0;
        mCreatedBytes = 0;
        mPlacements.clear();
        mNextSpare = {};
        if (!findGaps({block, block + mSize}, stretch.end)
            || !std::ranges::all_of(mGaps, [this](Gap const& gap) { return fill(gap); }))
        {
            return;
        }
        mBestCost = mCost;
        mBest = Plan{block, mPlacements};
    }

    [[nodiscard]] bool spend(double cost) noexcept
    {
        mCost += cost;
        return mCost < mBestCost - kReturnCost / 2;
    }

    [[nodiscard]] bool isAvailable(std::size_t spare) const noexcept
    {
        return spare != kNoSpare && mTakenIn[spare] != mAttempt;
    }

    void take(std::size_t spare, Address to, bool isMapped)
    {
        auto const& source = mSpares[spare];
        mTakenIn[spare] = mAttempt;
        mPlacements.push_back({{to, to + source.page->size}, source.page, isMapped, source.isBusy});
    }

    //! Keeps the pages that are in `block`, brings back those with an alias in it, and lists what is left.
    [[nodiscard]] bool findGaps(Range block, Address limit)
    {
        auto const first
            = std::ranges::partition_point(mSlots, [&](Slot const& slot) { return slot.addresses.end <= block.begin; });
        auto const last
            = std::ranges::partition_point(mSlots, [&](Slot const& slot) { return slot.addresses.begin < block.end; });
        auto const slots = std::span{first, last};
        for (auto const& slot : slots)
        {
            if (!slot.isAlias && slot.spare != kNoSpare)
            {
                mTakenIn[slot.spare] = mAttempt;
            }
        }

        mGaps.clear();
        Address backed = block.begin & ~(mPages.getGranularity() - 1);
        for (auto const& slot : slots)
        {
            if (slot.isAlias)
            {
                bool const returns = isAvailable(slot.spare);
                if ((!returns && slot.isFixed) || !spend(returns ? kReturnCost : kUnmapCost))
                {
                    return false;
                }
                if (!returns)
                {
                    continue;
                }
                take(slot.spare, slot.addresses.begin, true);
            }
            if (backed < slot.addresses.begin)
            {
                mGaps.push_back({{backed, slot.addresses.begin}, slot.addresses.begin});
            }
            backed = slot.addresses.end;
        }
        if (backed < block.end)
        {
            auto const fixed = std::find_if(last, mSlots.end(), [](Slot const& slot) { return slot.isFixed; });
            mGaps.push_back({{backed, block.end}, fixed != mSlots.end() ? fixed->addresses.begin : limit});
        }
        return true;
    }

    //! The smallest spare of at least `need` bytes, or else the largest, among those of at most `room`.
    [[nodiscard]] std::size_t chooseSpare(std::size_t need, std::size_t room) noexcept
    {
        auto choice = kNoSpare;
        for (auto size = mPages.getGranularity(); size <= std::min(room, kLargestPage); size *= 2)
        {
            auto const& spares = mSparesBySize[std::countr_zero(size)];
            auto& next = mNextSpare[std::countr_zero(size)];
            while (next < spares.size() && !isAvailable(spares[next]))
            {
                ++next;
            }
            if (next < spares.size())
            {
                choice = spares[next];
                if (size >= need)
                {
                    break;
                }
            }
        }
        return choice;
    }

    //! 0 if none is allowed.
    [[nodiscard]] std::size_t chooseNewPageSize(std::size_t need, std::size_t room) const noexcept
    {
        auto const largest = std::min({mBudget.largePage, std::bit_floor(room),
            std::bit_floor(subtractOrZero(mBudget.allowance, mCreatedBytes))});
        auto size = std::min(largest, std::max(mBudget.smallPage, std::bit_floor(need)));
        // One page that overshoots a little is better than several that are moved one by one ever after.
        if (2 * need >= 3 * size && 2 * size <= largest && mCreatedBytes + 2 * size <= mBudget.headroom)
        {
            size *= 2;
        }
        return size >= mPages.getGranularity() ? size : 0;
    }

    [[nodiscard]] bool fill(Gap const& gap)
    {
        for (auto address = gap.need.begin; address < gap.need.end; address = mPlacements.back().to.end)
        {
            auto const need = gap.need.end - address;
            auto const spare = chooseSpare(need, gap.limit - address);
            auto const size = chooseNewPageSize(need, gap.limit - address);
            auto cost = kMapCost;
            if (size != 0 && (spare == kNoSpare || mCreatedBytes + size <= mBudget.headroom))
            {
                mCreatedBytes += size;
                auto const excess = std::min(size, subtractOrZero(mCreatedBytes, mBudget.headroom));
                cost = kCreateCost + kExcessCostPerByte * static_cast<double>(excess);
                mPlacements.push_back({{address, address + size}});
            }
            else if (spare != kNoSpare)
            {
                take(spare, address, false);
            }
            else
            {
                return false;
            }
            if (!spend(cost))
            {
                return false;
            }
        }
        return true;
    }

    static constexpr std::size_t kSizeCount = std::bit_width(kLargestPage);

    PageMap const& mPages;
    std::vector<SparePage> const& mSpares;
    std::size_t mSize;
    Budget mBudget;
    std::array<std::vector<std::size_t>, kSizeCount> mSparesBySize;
    std::vector<Slot> mSlots;
    std::optional<Plan> mBest;
    double mBestCost = std::numeric_limits<double>::infinity();

    // The position under consideration.
    std::uint64_t mAttempt{};
    std::vector<std::uint64_t> mTakenIn; //!< For each spare, the last attempt that used it.
    std::array<std::size_t, kSizeCount> mNextSpare{};
    std::vector<Gap> mGaps;
    std::vector<Placement> mPlacements;
    std::size_t mCreatedBytes{};
    double mCost{};
};

//! The vacant ranges that a plan considers, in address order. Of very many, a brief search takes some from where the
//! last one stopped, and the ends of the regions.
std::vector<Range> listVacancies(Zone& zone, bool isBrief)
{
    if (!isBrief || !zone.vacant.isCrowded())
    {
        return zone.vacant.list();
    }
    std::vector<Range> vacancies;
    auto const add = [&vacancies](Range range)
    {
        vacancies.push_back(range);
        return vacancies.size() < kMostVacancies;
    };
    zone.vacant.forEach(1, add, zone.nextVacancy);
    zone.nextVacancy = vacancies.back().end;
    for (auto const end : zone.regionEnds)
    {
        if (auto const last = zone.vacant.find(end - 1); !last.empty())
        {
            vacancies.push_back(last);
        }
    }
    return uniteRanges(std::move(vacancies));
}

//! The longest runs of vacant and free addresses that have a vacant one.
std::vector<Range> listStretches(std::vector<Range> const& vacancies, RangeAllocator const& free)
{
    std::vector<Range> stretches;
    for (auto const range : vacancies)
    {
        Range const stretch{range.begin - free.find(range.begin - 1).size(), range.end + free.find(range.end).size()};
        if (!stretches.empty() && stretches.back().end > stretch.begin)
        {
            stretches.back().end = stretch.end;
        }
        else
        {
            stretches.push_back(stretch);
        }
    }
    return stretches;
}

} // namespace

std::optional<Plan> makePlan(PageMap const& pages, Zone& zone, RangeAllocator const& free,
    std::vector<SparePage> const& spares, std::size_t size, Budget const& budget)
{
    Planner planner{pages, spares, size, budget};
    for (auto const stretch : listStretches(listVacancies(zone, budget.isBrief), free))
    {
        if (stretch.size() >= size && budget.within.contains(stretch) && !budget.outside.overlaps(stretch))
        {
            planner.explore(stretch);
        }
    }
    return planner.finish();
}

} // namespace tensorhold::detail::pool
