#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace tensorhold::streaming
{

//! What the plan needs to know of a group.
struct Demand
{
    std::size_t bytes{}; //!< In whole pages.
    std::size_t slot{};
    std::uint64_t preference{};       //!< The higher, the sooner it is resident.
    std::optional<bool> isResident{}; //!< Set for a group that is held, and so cannot move.
    std::size_t leastSlotBytes{};     //!< For a held group that is streamed: the size that its slot has.
};

//! How a budget is spent.
struct BudgetPlan
{
    std::vector<bool> isResident;
    std::map<std::size_t, std::size_t> slotBytes; //!< Of each slot that has a streamed group.
    std::size_t ringBytes{};
    std::size_t leastRingBytes{}; //!< Enough to pack any group.
};

//! Chooses the resident groups.
//!
//! A pass visits the groups in a cycle, in which evicting the least recently used would evict just what comes next. So
//! the resident set is fixed: the start of one ranking. A smaller budget therefore only takes groups out of it.
class BudgetPlanner
{
public:
    //! `granularity` is that of pages.
    BudgetPlanner(std::vector<Demand> demands, std::size_t granularity);

    [[nodiscard]] std::size_t getLeastBudget() const;

    //! `budget` is at least that. A plan that streams nothing has the least ring all the same if there is room, through
    //! which groups can be packed later.
    [[nodiscard]] BudgetPlan plan(std::size_t budget) const;

private:
    //! The first so many groups of the ranking are resident.
    struct Choice
    {
        std::size_t residentCount{};
        std::size_t bytes{}; //!< Of all but the ring.
        std::size_t largestStreamed{};
    };

    void rank();
    void listChoices();
    [[nodiscard]] std::size_t countLeastBytes(Choice const& choice) const noexcept;
    [[nodiscard]] std::size_t findWantedRing(Choice const& choice, std::size_t budget) const noexcept;

    std::vector<Demand> mDemands;
    std::size_t mGranularity;
    std::size_t mLeastRing{};
    std::size_t mUsualBytes{}; //!< Groups above this size are under a third of all bytes.
    std::vector<std::size_t> mRanking;
    std::vector<Choice> mChoices; //!< From the most resident to the least.
};

} // namespace tensorhold::streaming
