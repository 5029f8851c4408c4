#pragma once

#include "copy/streaming/groupStore.h"

#include <set>

namespace tensorhold::streaming
{

//! Decides when a store's groups change places, and keeps them within the budget. It knows which groups are held, since
//! those cannot move. Not thread-safe, and the device must be current.
class BudgetKeeper
{
public:
    //! `demands` name no held group. `otherBytes` of each budget are not the store's.
    BudgetKeeper(GroupStore& store, std::vector<Demand> demands, std::size_t granularity, std::size_t otherBytes);

    //! Throws Error, and changes nothing, if the budget is too small. Goes back to the earlier one, and throws
    //! OutOfMemory, if the pool cannot supply a larger one.
    void setBudget(std::size_t bytes);
    //! Also takes back the memory that was yielded, if that is free again.
    void prefer(std::span<std::size_t const> groups);
    //! Gives a group that has no slot, or whose slot is held by another, one that is free. Throws Error, and changes
    //! nothing, if the budget is too small for that.
    void findPlace(std::size_t group);

    //! Frees `wantedBytes` of pages if it can, and else all that it can, provided that is at least `neededBytes`.
    bool yield(std::size_t neededBytes, std::size_t wantedBytes);

    [[nodiscard]] bool needsPlace(std::size_t group) const noexcept;

    void addHolder(std::size_t group)
    {
        ++mHolders[group];
    }

    //! Throws Error unless it has a holder.
    void checkHeld(std::size_t group) const;
    void removeHolder(std::size_t group);

    [[nodiscard]] bool isHeld(std::size_t group) const noexcept
    {
        return mHolders.contains(group);
    }

    //! It is held.
    [[nodiscard]] std::size_t countHolders(std::size_t group) const
    {
        return mHolders.at(group);
    }

    [[nodiscard]] bool isAnyHeld() const noexcept
    {
        return !mHolders.empty();
    }

    //! Those that have failed count too.
    [[nodiscard]] std::uint64_t countRearrangements() const noexcept
    {
        return mRearrangements;
    }

    //! Fills in the budgets and that count.
    void report(StreamerStats& stats) const;

private:
    [[nodiscard]] std::vector<Demand> fixHeldGroups(std::vector<Demand> demands) const;
    //! With the held groups where they are.
    [[nodiscard]] std::size_t findLeastBudget(std::vector<Demand> const& demands) const;
    void rearrange(std::vector<Demand> demands, std::size_t budget, bool keepsCopies, std::string_view purpose);

    GroupStore& mStore;
    std::vector<Demand> mDemands;
    std::size_t mGranularity;
    std::size_t mOtherBytes;
    std::size_t mBudget{};
    std::size_t mPresentBudget{}; //!< That of the plan. Lower after a yield, and the new one after a failed change.
    std::uint64_t mLastPreference{};
    std::uint64_t mRearrangements{};
    std::map<std::size_t, std::size_t> mHolders;            //!< How often each held group is held.
    std::map<std::size_t, std::set<std::size_t>> mHeldWith; //!< The groups that have been in each other's way.
};

} // namespace tensorhold::streaming
