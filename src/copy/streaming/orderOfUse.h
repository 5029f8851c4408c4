#pragma once

#include <cstddef>
#include <deque>
#include <vector>

namespace tensorhold::streaming
{

//! Guesses which groups come next: those that followed when the program was last at this point. After a group that it
//! has not seen, it guesses the order in which they were listed.
class OrderOfUse
{
public:
    explicit OrderOfUse(std::size_t groupCount)
        : mLastUses(groupCount)
    {
    }

    void note(std::size_t group)
    {
        if (!mHistory.empty() && mHistory.back().group == group)
        {
            return;
        }
        bool const holds = mPeriod != 0 && guess(0) == group;
        ++mUseCount;
        mHistory.push_back({group, mLastUses[group] != 0 ? mUseCount - mLastUses[group] : 0});
        mLastUses[group] = mUseCount;
        if (mHistory.size() > kMostUsesOfEach * mLastUses.size())
        {
            mHistory.pop_front();
        }
        if (!holds)
        {
            mPeriod = findPeriod();
        }
    }

    //! The guesses repeat after so many.
    [[nodiscard]] std::size_t getPeriod() const noexcept
    {
        return mPeriod != 0 ? mPeriod : mLastUses.size();
    }

    //! 0 is the next group. At least one has been noted, and `steps` is below the period.
    [[nodiscard]] std::size_t guess(std::size_t steps) const noexcept
    {
        return mPeriod != 0 ? findUse(mPeriod - 1 - steps).group : (findUse(0).group + 1 + steps) % mLastUses.size();
    }

private:
    //! In a pass, on average, for the order to be learned.
    static constexpr std::size_t kMostUsesOfEach = 16;

    struct Use
    {
        std::size_t group;
        std::size_t gap; //!< To the same group's use before, or 0 for its first.
    };

    //! 0 is the latest.
    [[nodiscard]] Use const& findUse(std::size_t age) const noexcept
    {
        return mHistory[mHistory.size() - 1 - age];
    }

    //! The age of the latest group's earlier use that had the longest run of the same groups before it. That tells
    //! apart the uses of a group that runs several times in a pass.
    [[nodiscard]] std::size_t findPeriod() const noexcept
    {
        std::size_t best = 0;
        std::size_t longestRun = 0;
        for (std::size_t age = 0; findUse(age).gap != 0 && age + findUse(age).gap < mHistory.size();)
        {
            age += findUse(age).gap;
            std::size_t run = 1;
            while (age + run < mHistory.size() && findUse(age + run).group == findUse(run).group)
            {
                ++run;
            }
            if (run > longestRun)
            {
                best = age;
                longestRun = run;
            }
        }
        return best;
    }

    std::deque<Use> mHistory;
    std::vector<std::size_t> mLastUses; //!< For each group: mUseCount at its last use, or 0.
    std::size_t mUseCount{};
    std::size_t mPeriod{}; //!< 0 if none is known.
};

} // namespace tensorhold::streaming
