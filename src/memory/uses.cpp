#include "memory/uses.h"

#include "core/spinLock.h"
#include "memory/useGeneration.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>

namespace tensorhold
{
namespace
{

struct UseLog
{
    static constexpr std::size_t kFirstSweep = 64;

    SpinLock mutex;
    std::multimap<std::uintptr_t, Use> uses;
    std::map<std::uintptr_t, std::uintptr_t> borrowed; //!< From the end of each range to its beginning.
    std::size_t nextSweep = kFirstSweep; //!< Twice what the last sweep left, so sweeps take constant time for each use.
};

UseLog& useLog()
{
    static auto& log = *new UseLog;
    return log;
}

std::atomic<int> gGpuUseInterests{0};

//! The entries of one stream share a fence, and it is queried once.
void sweep(UseLog& log)
{
    ++gUseGeneration;
    std::map<StreamState*, std::pair<Use, bool>> latest;
    for (auto next = log.uses.begin(); next != log.uses.end();)
    {
        auto& use = next->second;
        bool isOver = false;
        if (use.untilFreed)
        {
            ++next;
            continue;
        }
        if (auto* const stream = use.end.getUnfencedStream())
        {
            auto const [entry, isNew] = latest.try_emplace(stream, use, false);
            auto& [shared, isSharedOver] = entry->second;
            if (isNew)
            {
                shared.end.extend();
                isSharedOver = shared.isOver();
            }
            isOver = isSharedOver || use.end.hasSettled();
            use = shared;
        }
        else
        {
            isOver = use.isOver();
        }
        next = isOver ? log.uses.erase(next) : std::next(next);
    }
    log.nextSweep = std::max(UseLog::kFirstSweep, 2 * log.uses.size());
}

//! Looks only at the last few entries for `address`, which are in the order of their arrival, unless `isThorough`.
template <typename Matches>
Use* findRecent(UseLog& log, std::uintptr_t address, Matches const& matches, bool isThorough = false)
{
    auto const most = isThorough ? log.uses.size() : 4;
    auto entry = log.uses.upper_bound(address);
    for (std::size_t tried = 0; tried < most && entry != log.uses.begin() && (--entry)->first == address; ++tried)
    {
        if (matches(entry->second))
        {
            return &entry->second;
        }
    }
    return nullptr;
}

void add(UseLog& log, std::uintptr_t address, Use const& use)
{
    log.uses.emplace(address, use);
    if (log.uses.size() >= log.nextSweep)
    {
        sweep(log);
    }
}

Uses listUses(void const* begin, std::size_t bytes, bool erases)
{
    if (isDriverInherited())
    {
        return {};
    }
    auto const address = reinterpret_cast<std::uintptr_t>(begin);
    auto& log = useLog();
    std::scoped_lock const lock{log.mutex};
    auto const first = log.uses.lower_bound(address);
    auto const last = log.uses.lower_bound(address + bytes);
    Uses found;
    std::transform(first, last, std::back_inserter(found), [](auto const& entry) { return entry.second; });
    if (erases && first != last)
    {
        ++gUseGeneration;
        log.uses.erase(first, last);
    }
    return found;
}

} // namespace

bool Use::isOver() const
{
    if (!hold.expired())
    {
        return false;
    }
    if (isDriverClosed())
    {
        return end.getDevice() < 0 && !end.waitsForGraph();
    }
    detail::pool::DeviceFences deviceFences;
    return end.poll(deviceFences);
}

void logUse(void const* address, Use const& use)
{
    auto const key = reinterpret_cast<std::uintptr_t>(address);
    auto& log = useLog();
    std::scoped_lock const lock{log.mutex};
    auto const isSame = [&use](Use const& other) { return other.timeline == use.timeline && other.hold.expired(); };
    // No sweep would drop a repeat that lasts until the free.
    auto* const earlier = findRecent(log, key, isSame, use.untilFreed);
    if (earlier == nullptr)
    {
        add(log, key, use);
    }
    else if (!earlier->untilFreed && (use.untilFreed || use.end.covers(earlier->end)))
    {
        *earlier = use;
    }
}

bool logUse(void const* address, StreamState& stream)
{
    auto const key = reinterpret_cast<std::uintptr_t>(address);
    auto& log = useLog();
    std::scoped_lock const lock{log.mutex};
    auto const borrowed = log.borrowed.upper_bound(key);
    bool const isLazy = borrowed == log.borrowed.end() || borrowed->second > key;
    auto const isOfStream = [&stream](Use const& other) { return other.end.getUnfencedStream() == &stream; };
    if (auto* const earlier = isLazy ? findRecent(log, key, isOfStream) : nullptr)
    {
        earlier->end.extend();
        return true;
    }
    Use use{detail::pool::Milestone::ofStream(stream.shared_from_this(), stream.getEpoch())};
    if (!isLazy)
    {
        use.end.place();
    }
    add(log, key, use);
    return isLazy;
}

std::shared_ptr<void> logHold(void const* address)
{
    auto token = std::make_shared<char>();
    auto& log = useLog();
    std::scoped_lock const lock{log.mutex};
    add(log, reinterpret_cast<std::uintptr_t>(address), Use{.end = {}, .hold = token});
    return token;
}

void setBorrowed(void const* begin, std::size_t bytes, bool isBorrowed)
{
    auto const address = reinterpret_cast<std::uintptr_t>(begin);
    auto& log = useLog();
    std::scoped_lock const lock{log.mutex};
    ++gUseGeneration;
    isBorrowed ? void(log.borrowed[address + bytes] = address) : void(log.borrowed.erase(address + bytes));
}

Uses takeUses(void const* begin, std::size_t bytes)
{
    return listUses(begin, bytes, true);
}

Uses findUses(void const* begin, std::size_t bytes)
{
    return listUses(begin, bytes, false);
}

bool areOver(Uses& uses)
{
    while (!uses.empty() && uses.back().isOver())
    {
        uses.pop_back();
    }
    return uses.empty();
}

bool waitForQueued(Uses const& uses)
{
    if (isDriverClosed())
    {
        return true;
    }
    // A garbage collector may call this in the middle of anybody's capture, so no fence is placed on a whole device.
    bool areDone = true;
    detail::pool::DeviceFences none{detail::pool::DeviceFences::For::kNOTHING};
    std::set<int> idleDevices;
    for (auto const& use : uses)
    {
        if (auto const fence = use.end.fence(none))
        {
            fence->synchronize();
        }
        else if (auto const device = use.end.getDevice(); use.end.waitsForWholeDevice()
                 && (idleDevices.contains(device) || !detail::pool::hasKnownCapture(device)))
        {
            if (idleDevices.insert(device).second)
            {
                Fence::awaitDevice(device);
            }
            use.end = {};
        }
        else
        {
            areDone = areDone && device < 0;
        }
    }
    return areDone;
}

GpuUseInterest::GpuUseInterest() noexcept
{
    ++gGpuUseInterests;
    ++gUseGeneration;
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
