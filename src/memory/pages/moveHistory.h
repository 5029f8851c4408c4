#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>

namespace tensorhold::detail::pool
{

//! Tells moves that recur from those of a workload that is still growing, and says how much growth they have earned.
//! Invariant: nothing is earned before the moves recur, or by a miss at a new peak; what it remembers is
//! bounded.
class MoveHistory
{
public:
    //! A miss that took free pages to other addresses.
    struct Move
    {
        std::uint64_t allocation{};  //!< Its number in the pool.
        std::size_t peakUsedBytes{}; //!< With the request.
        std::uint64_t situation{};   //!< The same each time that a repeated step comes to this request.
        std::size_t mappedBytes{};   //!< Of the pages that the driver had to map. The others went back to an alias.
    };

    //! Returns the bytes of growth that it has earned.
    [[nodiscard]] std::size_t add(Move move);

    //! True from the first sign that moves recur. An alias is then worth more than the addresses that it takes.
    [[nodiscard]] bool keepsAliases() const noexcept
    {
        return mKeepsAliases;
    }

    //! True once they have recurred for longer than a workload takes to start, and aliases have not ended them.
    [[nodiscard]] bool isRecurring() const noexcept
    {
        return mIsRecurring;
    }

    void validate() const;

private:
    struct Sightings
    {
        std::uint64_t lastAllocation{};
        int count{};
    };

    //! Notes a move that called the driver. Returns the allocations since the last in its situation, or 0 for the
    //! first.
    std::uint64_t noteSituation(Move move);

    double mStalls{}; //!< The misses that called the driver, less an allowance for the allocations in between.
    int mStallsAtThisPeak{};
    std::size_t mPeakUsedBytes{};
    std::uint64_t mLastAllocation{};
    std::unordered_map<std::uint64_t, Sightings> mSituations;
    bool mKeepsAliases{};
    bool mIsRecurring{};
};

} // namespace tensorhold::detail::pool
