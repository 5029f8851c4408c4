#pragma once

#include "memory/runtime/tagClaim.h"

#include <array>
#include <deque>
#include <span>

namespace tensorhold::detail::pool
{

//! What one tag has in a pool. Hits change it side by side, so it is made of atomics; the rest needs the pool's lock.
struct TagAccount
{
    Tag const* tag;
    JointTally* joint;                        //!< Its `inPool` has the live bytes, with what sleeps.
    std::atomic<std::size_t> roundingBytes{}; //!< What rounding adds to those.
    Tally asleep{};

    [[nodiscard]] Tally getTally() const noexcept
    {
        auto const live = joint->inPool.load();
        return {live, live + roundingBytes};
    }

    //! What the tag's limit applies to.
    [[nodiscard]] std::size_t getLimitedBytes() const noexcept
    {
        return joint->inPool + joint->inLedger + joint->claimed;
    }

    //! Adds `amount` unless that passes the tag's limit. Any thread may call it.
    [[nodiscard]] bool tryAdd(Tally amount) noexcept
    {
        auto live = joint->inPool.load(std::memory_order_relaxed);
        do
        {
            if (!tag->hasRoom(live + joint->inLedger + joint->claimed, amount.liveBytes))
            {
                return false;
            }
        } while (!joint->inPool.compare_exchange_weak(live, live + amount.liveBytes));
        // A claim that came in between has not seen these bytes, so it wins.
        if (!tag->hasRoom(live + joint->inLedger + joint->claimed, amount.liveBytes))
        {
            joint->inPool -= amount.liveBytes;
            return false;
        }
        addRounding(amount.roundedBytes - amount.liveBytes);
        joint->notePeak();
        return true;
    }

    //! For bytes that a TagClaim has made room for.
    void add(Tally amount) noexcept
    {
        joint->inPool += amount.liveBytes;
        addRounding(amount.roundedBytes - amount.liveBytes);
        joint->notePeak();
    }

    //! Any thread may call it.
    void remove(Tally amount) noexcept
    {
        joint->inPool -= amount.liveBytes;
        addRounding(amount.liveBytes - amount.roundedBytes);
    }

private:
    //! Modulo 2^64, so it subtracts too.
    void addRounding(std::size_t bytes) noexcept
    {
        if (bytes != 0)
        {
            roundingBytes.fetch_add(bytes, std::memory_order_relaxed);
        }
    }
};

//! The accounts of the tags that a pool has met. Only `find` is thread-safe.
//! Invariant: an account, once opened, stays where it is.
class TagAccounts
{
public:
    //! `device` is -1 for host pages.
    explicit TagAccounts(int device) noexcept
        : mDevice{device}
    {
    }

    //! For the process's pools, before their first use. A tag's limit and peak then cover its other memory there too.
    void joinLedger() noexcept
    {
        mIsInLedger = true;
    }

    //! Null unless `open` has been called for the tag.
    [[nodiscard]] TagAccount* find(TagId tag) const noexcept
    {
        return mByTag[tag].load(std::memory_order_acquire);
    }

    //! Comes before any memory is counted under a tag.
    TagAccount& open(TagId tag);

    //! By id, as far as tags have been used here.
    [[nodiscard]] std::deque<TagAccount> const& list() const noexcept
    {
        return mAccounts;
    }

    void resetPeaks() noexcept;

    //! Adds to `all`, which has the tags from 1 on. `ownPageBytes` has, by tag, the bytes of the pages in its arenas.
    void report(std::span<TagStats> all, std::span<std::size_t const> ownPageBytes) const;

    //! `recount` has been given the memory that is really there.
    void validate(TagAccounts const& recount) const;

private:
    std::array<std::atomic<TagAccount*>, std::size_t{1} << kTagBits> mByTag{};
    std::deque<TagAccount> mAccounts;
    std::deque<JointTally> mOwnTallies; //!< Of a pool that has not joined the ledger.
    int mDevice;
    bool mIsInLedger{};
};

} // namespace tensorhold::detail::pool
