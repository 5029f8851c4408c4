#include "memory/pool/accounts.h"

#include "core/invariant.h"

namespace tensorhold::detail::pool
{

Accounts::TagAccount const& Accounts::open(TagId tag)
{
    while (mTags.size() <= tag)
    {
        auto& next = tagOf(static_cast<TagId>(mTags.size()));
        auto const memory = mDevice >= 0 ? MemoryType::kGPU : MemoryType::kCPU;
        mTags.push_back({&next, mIsInLedger ? &next.jointTallyIn(memory, mDevice) : &mOwnTallies.emplace_back()});
    }
    return mTags[tag];
}

void Accounts::resize(TagId tag, Tally before, Tally after, bool isAsleep) noexcept
{
    // Only the difference is counted, since other threads read the tag's total against its limit meanwhile.
    Tally const kept{std::min(before.liveBytes, after.liveBytes), std::min(before.roundedBytes, after.roundedBytes)};
    remove(tag, before -= kept, isAsleep);
    add(tag, after -= kept);
}

void Accounts::putToSleep(TagId tag, Tally amount) noexcept
{
    mAwake -= amount;
    mTags[tag].asleep += amount;
    forgetPeakUse();
}

void Accounts::wake(TagId tag, Tally amount) noexcept
{
    mTags[tag].asleep -= amount;
    addAwake(amount);
}

void Accounts::resetPeaks() noexcept
{
    mPeakLiveBytes = mAwake.liveBytes;
    for (auto const& account : mTags)
    {
        account.joint->peakBytes = account.getLimitedBytes();
    }
}

void Accounts::report(PoolStats& stats) const noexcept
{
    stats.liveBytes = mAwake.liveBytes;
    stats.usedBytes = mAwake.roundedBytes;
    stats.peakLiveBytes = mPeakLiveBytes;
    stats.allocations = mAllocations;
    stats.frees = mFrees;
    for (auto const& account : mTags)
    {
        stats.sleepingBytes += account.asleep.liveBytes;
    }
}

void Accounts::reportTags(std::span<TagStats> all, std::span<std::size_t const> ownPageBytes) const
{
    for (std::size_t tag = 1; tag < mTags.size() && tag <= all.size(); ++tag)
    {
        auto const& account = mTags[tag];
        auto& stats = all[tag - 1];
        auto& usage = mDevice >= 0 ? stats.gpu : stats.cpu;
        stats.sleepingBytes += account.asleep.liveBytes;
        usage.liveBytes += account.tally.liveBytes - account.asleep.liveBytes;
        usage.peakBytes += mIsInLedger ? 0 : account.joint->peakBytes.load();
        usage.reservedBytes += std::max(ownPageBytes[tag], account.tally.roundedBytes - account.asleep.roundedBytes);
    }
}

void Accounts::validate(Accounts const& recount) const
{
    require(mAwake == recount.mAwake && mAllocations - mFrees == recount.mAllocations
            && mLargeBlocks == recount.mLargeBlocks,
        "the statistics count the live memory");
    for (std::size_t tag = 1; tag < std::max(mTags.size(), recount.mTags.size()); ++tag)
    {
        auto const totalsOf = [tag](Accounts const& accounts)
        {
            auto const* const account = accounts.find(static_cast<TagId>(tag));
            return account != nullptr ? std::pair{account->tally, account->asleep} : std::pair<Tally, Tally>{};
        };
        require(totalsOf(*this) == totalsOf(recount), "each tag counts its memory");
    }
}

} // namespace tensorhold::detail::pool
