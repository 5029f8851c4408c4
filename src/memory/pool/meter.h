#pragma once

#include "core/spinLock.h"
#include "memory/pages/blockTable.h"

#include <array>
#include <cstdint>

namespace tensorhold::detail::pool
{

//! What a pool counts.
enum Counter : std::uint8_t
{
    // The peaks of these two are not kept.
    kBLOCKS,
    kLARGE_BLOCKS,

    kLIVE_BYTES,
    kUSED_BYTES, //!< The live bytes, with each block rounded up.

    //! The first of a framework's nine: its allocations, their bytes and the bytes that it asked for, each
    //! of all allocations, of the small ones and of the large ones.
    kFRAMEWORK,
    kCOUNTERS = kFRAMEWORK + 9
};

using Counts = std::array<std::int64_t, kCOUNTERS>;

//! What one timeline has allocated and freed since Accounts last read it. Threads on different streams so count in
//! different cache lines.
//!
//! Peaks stay exact through allowances. Accounts shares out the room below each peak among the meters, and no peak can
//! be passed while all stay within their shares. A method returns true when its meter has not, or needs attention for
//! another reason. The caller then lets go of `lock`, which it has held, and calls Accounts::reconcile.
class Meter
{
public:
    [[nodiscard]] bool add(Block block) noexcept
    {
        ++mAdded[kBLOCKS];
        mAdded[kLARGE_BLOCKS] += classOf(block.bytes) == kLARGE ? 1 : 0;
        bool const isOver = add(block.getTally());
        return (block.note.getStream() != 0 && addForFramework(block.bytes, block.bytes - block.note.getPadding()))
            || isOver;
    }

    //! A block that sleeps has left the byte counts already.
    [[nodiscard]] bool remove(Block block, bool isAsleep) noexcept
    {
        ++mRemoved[kBLOCKS];
        mRemoved[kLARGE_BLOCKS] += classOf(block.bytes) == kLARGE ? 1 : 0;
        if (block.note.getStream() != 0)
        {
            static_cast<void>(removeForFramework(block.bytes, block.bytes - block.note.getPadding()));
        }
        return remove(isAsleep ? Tally{} : block.getTally());
    }

    [[nodiscard]] bool add(Tally amount) noexcept
    {
        return std::min(raise(kLIVE_BYTES, amount.liveBytes), raise(kUSED_BYTES, amount.roundedBytes)) < 0;
    }

    [[nodiscard]] bool remove(Tally amount) noexcept
    {
        mRemoved[kLIVE_BYTES] += static_cast<std::int64_t>(amount.liveBytes);
        mRemoved[kUSED_BYTES] += static_cast<std::int64_t>(amount.roundedBytes);
        return mRemoved[kUSED_BYTES] - mAdded[kUSED_BYTES] > mMayFree;
    }

    [[nodiscard]] bool addForFramework(std::size_t bytes, std::size_t requested) noexcept
    {
        std::int64_t least = 0;
        for (auto const first : frameworkCountersOf(bytes))
        {
            least = std::min({least, raise(first, 1), raise(first + 1, bytes), raise(first + 2, requested)});
        }
        return least < 0;
    }

    [[nodiscard]] bool removeForFramework(std::size_t bytes, std::size_t requested) noexcept
    {
        for (auto const first : frameworkCountersOf(bytes))
        {
            ++mRemoved[first];
            mRemoved[first + 1] += static_cast<std::int64_t>(bytes);
            mRemoved[first + 2] += static_cast<std::int64_t>(requested);
        }
        return !mIsListed;
    }

    //! Guards the meter, and whatever its owner keeps with it. No driver call is made under it.
    SpinLock lock;

private:
    friend class Accounts;

    [[nodiscard]] static std::array<std::size_t, 2> frameworkCountersOf(std::size_t bytes) noexcept
    {
        return {kFRAMEWORK, kFRAMEWORK + (classOf(bytes) == kSMALL ? 3U : 6U)};
    }

    //! Returns what is left of the allowance.
    std::int64_t raise(std::size_t counter, std::size_t amount) noexcept
    {
        mAdded[counter] += static_cast<std::int64_t>(amount);
        return mAllowance[counter] + mRemoved[counter] - mAdded[counter];
    }

    // A meter that is not listed with Accounts has no allowance and may free nothing, so any use gets it listed.
    bool mIsListed{};
    bool mWasUsed{};            //!< Since the allowances were last shared out.
    int mRoundsUnused{};        //!< How often they were shared out since it was used.
    std::int64_t mMayFree = -1; //!< The used bytes that it may free, net, before the pool is below its low water.
    Counts mAdded{};
    Counts mRemoved{};
    Counts mAllowance{};
};

} // namespace tensorhold::detail::pool
