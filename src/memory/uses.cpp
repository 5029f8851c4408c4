#include "memory/uses.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>

namespace tensorhold
{
namespace
{

struct UseLog
{
    static constexpr std::size_t kFirstSweep = 64;

    std::mutex mutex;
    std::multimap<std::uintptr_t, Use> uses;
    std::size_t nextSweep = kFirstSweep; //!< Twice what the last sweep left, so sweeps take constant time for each use.
};

struct Release
{
    Uses uses;
    std::function<void()> action;

    [[nodiscard]] bool waitsForGraph() const
    {
        return std::ranges::any_of(uses, [](Use const& use) { return use.graph && !use.graph->isGone(); });
    }

    void run() const
    {
        waitForQueued(uses);
        action();
    }
};

struct PostponedReleases
{
    std::mutex mutex;
    std::list<Release> releases;
    std::uint64_t goneCount = 0; //!< GraphLifetime::goneCount() when `releases` was last looked through.
    bool hasRetry = false;
};

UseLog& useLog()
{
    static auto& log = *new UseLog;
    return log;
}

PostponedReleases& postponedReleases()
{
    static auto& postponed = *new PostponedReleases;
    return postponed;
}

void postpone(Release release)
{
    auto& postponed = postponedReleases();
    std::scoped_lock const lock{postponed.mutex};
    postponed.hasRetry = postponed.hasRetry || !release.waitsForGraph();
    postponed.releases.push_back(std::move(release));
}

std::atomic<int> gGpuUseInterests{0};

} // namespace

bool Use::isOver() const
{
    return (!graph || graph->isGone()) && (!fence || (!isDriverClosed() && fence->hasPassed()));
}

void logUse(void const* address, Use const& use)
{
    auto& log = useLog();
    std::scoped_lock const lock{log.mutex};
    log.uses.emplace(reinterpret_cast<std::uintptr_t>(address), use);
    if (log.uses.size() >= log.nextSweep)
    {
        std::erase_if(log.uses, [](auto const& entry) { return entry.second.isOver(); });
        log.nextSweep = std::max(UseLog::kFirstSweep, 2 * log.uses.size());
    }
}

Uses takeUses(void const* begin, std::size_t bytes)
{
    auto const address = reinterpret_cast<std::uintptr_t>(begin);
    auto& log = useLog();
    std::scoped_lock const lock{log.mutex};
    auto const first = log.uses.lower_bound(address);
    auto const last = log.uses.lower_bound(address + bytes);
    Uses taken;
    std::transform(first, last, std::back_inserter(taken), [](auto const& entry) { return entry.second; });
    log.uses.erase(first, last);
    return taken;
}

bool areOver(Uses& uses)
{
    while (!uses.empty() && uses.back().isOver())
    {
        uses.pop_back();
    }
    return uses.empty();
}

void waitForQueued(Uses const& uses)
{
    for (auto const& use : uses)
    {
        if (use.fence && !isDriverClosed())
        {
            use.fence->synchronize();
        }
    }
}

void releaseAfter(Uses uses, std::function<void()> release)
{
    Release entry{std::move(uses), std::move(release)};
    bool released = false;
    if (!entry.waitsForGraph())
    {
        logFailure(
            [&]
            {
                entry.run();
                released = true;
            });
    }
    if (!released)
    {
        postpone(std::move(entry));
    }
}

void releaseOverdue()
{
    std::list<Release> due;
    {
        auto& postponed = postponedReleases();
        std::scoped_lock const lock{postponed.mutex};
        auto const goneCount = GraphLifetime::goneCount();
        if (goneCount == postponed.goneCount && !postponed.hasRetry)
        {
            return;
        }
        postponed.goneCount = goneCount;
        postponed.hasRetry = false;
        for (auto next = postponed.releases.begin(); next != postponed.releases.end();)
        {
            if (auto const release = next++; !release->waitsForGraph())
            {
                due.splice(due.end(), postponed.releases, release);
            }
        }
    }
    for (auto const& release : due)
    {
        logFailure([&release] { release.run(); });
    }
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
