#pragma once

#include "memory/pages/blockTable.h"
#include "tensorhold/memory/devicePool.h"

#include <deque>
#include <span>
#include <vector>

namespace tensorhold::detail::pool
{

//! A pool's totals, peaks and tag tallies. Not thread-safe.
//! Invariant: they are the sum of the live blocks and committed pages, with those that sleep counted apart. Nothing
//! else writes them.
class Accounts
{
public:
    //! What one tag has in the pool.
    struct TagAccount
    {
        Tag const* tag;
        JointTally* joint;
        Tally tally{}; //!< With what sleeps.
        Tally asleep{};

        //! What the tag's limit applies to.
        [[nodiscard]] std::size_t getLimitedBytes() const noexcept
        {
            return tally.liveBytes + joint->inLedger.load(std::memory_order_relaxed)
                + joint->claimed.load(std::memory_order_relaxed);
        }

        [[nodiscard]] bool hasRoom(std::size_t bytes) const noexcept
        {
            return tag->hasRoom(getLimitedBytes(), bytes);
        }
    };

    //! `device` is -1 for host pages.
    explicit Accounts(int device) noexcept
        : mDevice{device}
    {
    }

    //! For the process's pools, before their first use. A tag's limit and peak then cover its other memory there too.
    void joinLedger() noexcept
    {
        mIsInLedger = true;
    }

    //! Null unless `open` has been called for the tag.
    [[nodiscard]] TagAccount const* find(TagId tag) const noexcept
    {
        return tag < mTags.size() ? &mTags[tag] : nullptr;
    }

    //! Comes before any memory is counted under a tag.
    TagAccount const& open(TagId tag);

    void addBlock(Block block) noexcept
    {
        ++mAllocations;
        mLargeBlocks += classOf(block.bytes) == kLARGE ? 1 : 0;
        add(block.tag, {block.bytes, block.range().size()});
    }

    void removeBlock(Block block, bool isAsleep) noexcept
    {
        ++mFrees;
        mLargeBlocks -= classOf(block.bytes) == kLARGE ? 1 : 0;
        remove(block.tag, {block.bytes, block.range().size()}, isAsleep);
    }

    //! For a Reservation whose size has changed. One that sleeps can only shrink.
    void resize(TagId tag, Tally before, Tally after, bool isAsleep) noexcept;

    //! Move some of a tag's memory out of the totals, and back in.
    void putToSleep(TagId tag, Tally amount) noexcept;
    void wake(TagId tag, Tally amount) noexcept;

    [[nodiscard]] std::uint64_t countAllocations() const noexcept
    {
        return mAllocations;
    }

    [[nodiscard]] std::size_t countLargeBlocks() const noexcept
    {
        return mLargeBlocks;
    }

    [[nodiscard]] std::size_t getLiveBytes() const noexcept
    {
        return mAwake.liveBytes;
    }

    //! The live bytes, with each block rounded up.
    [[nodiscard]] std::size_t getUsedBytes() const noexcept
    {
        return mAwake.roundedBytes;
    }

    //! The peak that guides growth, if `more` bytes were used too.
    [[nodiscard]] std::size_t getPeakUsedBytes(std::size_t more) const noexcept
    {
        return std::max(mPeakUsedBytes, getUsedBytes() + more);
    }

    //! After a trim or a sleep, past use no longer justifies growth.
    void forgetPeakUse() noexcept
    {
        mPeakUsedBytes = getUsedBytes();
    }

    //! Those that users see.
    void resetPeaks() noexcept;

    //! Fills in the fields that count live memory.
    void report(PoolStats& stats) const noexcept;

    //! Adds to `all`, which has the tags from 1 on. `ownPageBytes` has, by tag, the bytes of the pages in its arenas.
    void reportTags(std::span<TagStats> all, std::span<std::size_t const> ownPageBytes) const;

    //! By id, as far as tags have been used here.
    [[nodiscard]] std::span<TagAccount const> listTags() const noexcept
    {
        return mTags;
    }

    //! `recount` has been given the memory that is really there.
    void validate(Accounts const& recount) const;

private:
    void add(TagId tag, Tally amount) noexcept
    {
        addAwake(amount);
        if (tag != 0)
        {
            auto& account = mTags[tag];
            account.tally += amount;
            publish(account);
            account.joint->notePeak();
        }
    }

    void remove(TagId tag, Tally amount, bool isAsleep) noexcept
    {
        if (tag != 0)
        {
            auto& account = mTags[tag];
            account.tally -= amount;
            publish(account);
            if (isAsleep) [[unlikely]]
            {
                account.asleep -= amount;
                return;
            }
        }
        mAwake -= amount;
    }

    void addAwake(Tally amount) noexcept
    {
        mAwake += amount;
        mPeakLiveBytes = std::max(mPeakLiveBytes, mAwake.liveBytes);
        mPeakUsedBytes = std::max(mPeakUsedBytes, mAwake.roundedBytes);
    }

    static void publish(TagAccount const& account) noexcept
    {
        account.joint->inPool.store(account.tally.liveBytes, std::memory_order_relaxed);
    }

    Tally mAwake;
    std::size_t mPeakLiveBytes{};
    std::size_t mPeakUsedBytes{};
    std::uint64_t mAllocations{};
    std::uint64_t mFrees{};
    std::size_t mLargeBlocks{};
    std::vector<TagAccount> mTags;
    std::deque<JointTally> mOwnTallies; //!< Of a pool that has not joined the ledger.
    int mDevice;
    bool mIsInLedger{};
};

} // namespace tensorhold::detail::pool
