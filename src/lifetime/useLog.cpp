#include "lifetime/useLog.h"

#include "core/range.h"
#include "core/spinLock.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

struct UseLog
{
    static constexpr std::size_t kFirstSweep = 64;

    static UseLog& get()
    {
        static auto& log = *new UseLog;
        return log;
    }

    //! The sweep may throw, so it comes after the use is in the log.
    void add(void const* address, Use use)
    {
        uses[toAddress(address)].add(std::move(use));
        if (uses.size() >= nextSweep)
        {
            sweep();
        }
    }

    void sweep()
    {
        DeviceFences deviceFences;
        UseSet::StreamFences streamFences;
        for (auto next = uses.begin(); next != uses.end();)
        {
            next->second.dropFinished(deviceFences, streamFences);
            next = next->second.empty() ? uses.erase(next) : std::next(next);
        }
        nextSweep = std::max(kFirstSweep, 2 * uses.size());
    }

    SpinLock mutex;
    std::map<Address, UseSet> uses;
    std::map<Address, Address> borrowed; //!< From the end of each range to its beginning.
    std::size_t nextSweep = kFirstSweep; //!< Twice what the last sweep left, so sweeps take constant time for each use.
};

std::atomic<int> gGpuUseInterests{0};

UseSet gatherUses(void const* begin, std::size_t bytes, bool erases)
{
    UseSet found;
    if (isDriverInherited())
    {
        return found;
    }
    auto& log = UseLog::get();
    std::scoped_lock const lock{log.mutex};
    auto const first = log.uses.lower_bound(toAddress(begin));
    auto const last = log.uses.lower_bound(toAddress(begin) + bytes);
    std::for_each(first, last, [&found](auto const& entry) { found.add(entry.second); });
    if (erases)
    {
        log.uses.erase(first, last);
    }
    return found;
}

} // namespace

void logUse(void const* address, Use const& use)
{
    auto& log = UseLog::get();
    std::scoped_lock const lock{log.mutex};
    log.add(address, use);
}

bool logUse(void const* address, StreamState& stream)
{
    auto& log = UseLog::get();
    std::scoped_lock const lock{log.mutex};
    auto const borrowed = log.borrowed.upper_bound(toAddress(address));
    bool const isLazy = borrowed == log.borrowed.end() || borrowed->second > toAddress(address);
    auto const known = log.uses.find(toAddress(address));
    if (!isLazy || known == log.uses.end() || !known->second.extend(stream))
    {
        Use use{Milestone::ofStream(stream.shared_from_this(), stream.getEpoch()), Timeline::Key::of(stream)};
        if (!isLazy)
        {
            use.end.place();
        }
        log.add(address, std::move(use));
    }
    return isLazy;
}

std::shared_ptr<void> logHold(void const* address)
{
    auto token = std::make_shared<HoldToken>();
    logUse(address, {.hold = token});
    return token;
}

void setBorrowed(void const* begin, std::size_t bytes, bool isBorrowed)
{
    auto const end = toAddress(begin) + bytes;
    auto& log = UseLog::get();
    std::scoped_lock const lock{log.mutex};
    if (!isBorrowed)
    {
        log.borrowed.erase(end);
        return;
    }
    log.borrowed[end] = toAddress(begin);
    for (auto next = log.uses.lower_bound(toAddress(begin)); next != log.uses.end() && next->first < end; ++next)
    {
        detail::logFailure([&] { next->second.placeFences(); });
    }
}

bool overlapsBorrowed(void const* begin, std::size_t bytes)
{
    auto& log = UseLog::get();
    std::scoped_lock const lock{log.mutex};
    auto const next = log.borrowed.upper_bound(toAddress(begin));
    return next != log.borrowed.end() && next->second < toAddress(begin) + bytes;
}

UseSet takeUses(void const* begin, std::size_t bytes)
{
    return gatherUses(begin, bytes, true);
}

UseSet findUses(void const* begin, std::size_t bytes)
{
    return gatherUses(begin, bytes, false);
}

void forgetUses(void const* begin, std::size_t bytes)
{
    static_cast<void>(takeUses(begin, bytes));
}

GpuUseInterest::GpuUseInterest() noexcept
{
    ++gGpuUseInterests;
}

GpuUseInterest::~GpuUseInterest()
{
    --gGpuUseInterests;
}

bool GpuUseInterest::exists() noexcept
{
    return gGpuUseInterests > 0;
}

} // namespace tensorhold
