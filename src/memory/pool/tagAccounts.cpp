#include "memory/pool/tagAccounts.h"

#include "core/invariant.h"

namespace tensorhold::detail::pool
{

TagAccount& TagAccounts::open(TagId tag)
{
    while (mAccounts.size() <= tag)
    {
        auto const id = static_cast<TagId>(mAccounts.size());
        auto const memory = mDevice >= 0 ? MemoryType::kGPU : MemoryType::kCPU;
        auto& joint = mIsInLedger ? tagOf(id).jointTallyIn(memory, mDevice) : mOwnTallies.emplace_back();
        joint.inPool = 0; // A forked child's pool starts without its parent's memory.
        auto& account = mAccounts.emplace_back();
        account.tag = &tagOf(id);
        account.joint = &joint;
        mByTag[id] = &account;
    }
    return mAccounts[tag];
}

void TagAccounts::resetPeaks() noexcept
{
    for (auto const& account : mAccounts)
    {
        account.joint->peakBytes = account.joint->inPool + account.joint->inLedger;
    }
}

void TagAccounts::report(std::span<TagStats> all, std::span<std::size_t const> ownPageBytes) const
{
    for (std::size_t tag = 1; tag < mAccounts.size() && tag <= all.size(); ++tag)
    {
        auto const& account = mAccounts[tag];
        auto awake = account.getTally();
        awake -= account.asleep;
        auto& stats = all[tag - 1];
        auto& usage = mDevice >= 0 ? stats.gpu : stats.cpu;
        stats.sleepingBytes += account.asleep.liveBytes;
        usage.liveBytes += awake.liveBytes;
        usage.peakBytes += mIsInLedger ? 0 : account.joint->peakBytes.load();
        usage.reservedBytes += std::max(ownPageBytes[tag], awake.roundedBytes);
    }
}

void TagAccounts::validate(TagAccounts const& recount) const
{
    for (std::size_t tag = 1; tag < std::max(mAccounts.size(), recount.mAccounts.size()); ++tag)
    {
        auto const totalsOf = [tag](TagAccounts const& accounts)
        {
            auto const* const account = accounts.find(static_cast<TagId>(tag));
            return account != nullptr ? std::pair{account->getTally(), account->asleep} : std::pair<Tally, Tally>{};
        };
        require(totalsOf(*this) == totalsOf(recount), "each tag counts its memory");
    }
}

} // namespace tensorhold::detail::pool
