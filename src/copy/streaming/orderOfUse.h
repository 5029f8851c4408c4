#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>

namespace tensorhold::streaming
{

//! Guesses which groups come next: those that followed when the program was last at this point. After a group that it
//! has not seen, it guesses the order in which they were listed.
class OrderOfUse
{
public:
    explicit OrderOfUse(std::size_t groupCount)
        : mGroupCount{groupCount}
    {
    }

    void note(std::size_t group)
    {
        if (!mHistory.empty() && mHistory.back() == group)
        {
            return;
        }
        // Keeping a period that still holds tells the two uses of a group that runs twice in a pass apart.
        if (mPeriod == 0 || guess(0) != group)
        {
            auto const last = std::ranges::find(mHistory.rbegin(), mHistory.rend(), group);
            mPeriod = last != mHistory.rend() ? static_cast<std::size_t>(last - mHistory.rbegin()) + 1 : 0;
        }
        mHistory.push_back(group);
        if (mHistory.size() > kMostUsesOfEach * mGroupCount)
        {
            mHistory.pop_front();
        }
    }

    //! The guesses repeat after so many.
    [[nodiscard]] std::size_t getPeriod() const noexcept
    {
        return mPeriod != 0 ? mPeriod : mGroupCount;
    }

    //! 0 is the next group. At least one has been noted, and `steps` is below the period.
    [[nodiscard]] std::size_t guess(std::size_t steps) const noexcept
    {
        return mPeriod != 0 ? mHistory[mHistory.size() - mPeriod + steps] : (mHistory.back() + 1 + steps) % mGroupCount;
    }

private:
    //! In a pass, on average, for the order to be learned.
    static constexpr std::size_t kMostUsesOfEach = 16;

    std::size_t mGroupCount;
    std::deque<std::size_t> mHistory;
    std::size_t mPeriod{}; //!< 0 if none is known.
};

} // namespace tensorhold::streaming
