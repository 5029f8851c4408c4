#pragma once

#include "memory/pool/meter.h"
#include "memory/pool/tagAccounts.h"
#include "tensorhold/memory/devicePool.h"

#include <vector>

namespace tensorhold::detail::pool
{

//! A pool's counts at one moment.
struct Totals
{
    Counts added{};
    Counts removed{};
    Counts peaks{};

    [[nodiscard]] std::size_t operator[](std::size_t counter) const noexcept
    {
        return static_cast<std::size_t>(added[counter] - removed[counter]);
    }

    [[nodiscard]] std::uint64_t countAllocations() const noexcept
    {
        return static_cast<std::uint64_t>(added[kBLOCKS]);
    }

    //! The peak that guides growth, if `more` bytes were used too.
    [[nodiscard]] std::size_t getPeakUsedBytes(std::size_t more) const noexcept
    {
        return std::max(static_cast<std::size_t>(peaks[kUSED_BYTES]), (*this)[kUSED_BYTES] + more);
    }
};

//! A pool's totals, peaks and tag tallies. Hits count on their own Meter, and the totals are gathered when read. The
//! caller holds no meter's lock. What concerns tags or sleep needs the pool's lock, and the rest is thread-safe.
//!
//! Invariants: the totals and the meters together are the sum of the live blocks and committed pages, with those that
//! sleep counted apart; the allowances of a counter and its unshared room add up to no more than its distance from its
//! peak.
class Accounts
{
public:
    //! `device` is -1 for host pages.
    explicit Accounts(int device) noexcept
        : mTags{device}
    {
    }

    [[nodiscard]] TagAccounts& getTags() noexcept
    {
        return mTags;
    }

    // The slow path's counting. A tag's account is open, and has room.

    void addBlock(Block block);
    void removeBlock(Block block, bool isAsleep);

    //! For a Reservation whose size has changed. One that sleeps can only shrink.
    void resize(TagId tag, Tally before, Tally after, bool isAsleep);

    //! Move some of a tag's memory out of the totals, and back in.
    void putToSleep(TagId tag, Tally amount);
    void wake(TagId tag, Tally amount);

    //! For an allocation of a framework's that is no block with a FrameworkNote.
    void countForFramework(std::size_t bytes, std::size_t requested, bool isFreed);

    //! For a meter that has asked for it. That must last as long as this object. Returns true if the used bytes are
    //! below the low water.
    bool reconcile(Meter& meter);

    [[nodiscard]] Totals getTotals();

    //! Meters ask for attention at a free that may take the used bytes below this.
    void setLowWater(std::size_t usedBytes);

    //! Brings the peaks of the counters from `first` to before `end` down to their present values.
    void resetPeaks(Counter first, Counter end);

    //! After a trim or a sleep, past use no longer justifies growth.
    void forgetPeakUse()
    {
        resetPeaks(kUSED_BYTES, kFRAMEWORK);
    }

    //! Fills in the fields that count live memory.
    void report(PoolStats& stats);

    //! `recount` has been given the memory that is really there.
    void validate(Accounts& recount);

private:
    //! Runs `action` once the listed meters have been read, and while they are still locked.
    template <typename Action>
    void gather(Meter* asking, Action const& action);
    //! Returns true if the meter is beyond an allowance.
    bool read(Meter& meter) noexcept;
    void shareOut(Meter* asking) noexcept;
    void shareOut(std::size_t counter, std::int64_t users) noexcept;
    //! Covers what the meter lacks from the room that was kept back, without disturbing the others. False if that is
    //! too little, or if the meter has asked for another reason.
    [[nodiscard]] bool topUp(Meter& meter) noexcept;

    //! Changes the slow path's own meter through `change`, which returns what Meter's methods do.
    template <typename Change>
    void count(Change const& change);
    void removeFromTag(TagId tag, Tally amount, bool isAsleep) noexcept;

    SpinLock mLock; //!< Guards all but the last two. Only its holder takes several meters' locks.
    Totals mTotals;
    Counts mUnshared{}; //!< Room below the peaks that no meter has.
    Counts mLastShares{};
    std::vector<Meter*> mListed;
    std::size_t mLowWater{};
    std::uint64_t mGathersAtLowWater{}; //!< Since it was set.
    Meter mOwn;
    TagAccounts mTags;
};

} // namespace tensorhold::detail::pool
