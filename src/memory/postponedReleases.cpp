// Releases of memory that wait for a graph's or a capture's end.

#include "memory/uses.h"

#include <algorithm>
#include <list>
#include <mutex>

namespace tensorhold
{
namespace
{

struct Release
{
    Uses uses;
    std::function<void()> action;

    [[nodiscard]] bool waitsForGraph() const
    {
        return std::ranges::any_of(uses, [](Use const& use) { return use.end.waitsForGraph(); });
    }

    //! False if it has to wait for a capture's end.
    [[nodiscard]] bool run() const
    {
        bool const areDone = waitForQueued(uses);
        if (areDone)
        {
            action();
        }
        return areDone;
    }
};

struct PostponedReleases
{
    std::mutex mutex;
    std::list<Release> releases;
    std::uint64_t goneCount = 0; //!< GraphLifetime::goneCount() when `releases` was last looked through.
    bool hasRetry = false;
};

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

} // namespace

void releaseAfter(Uses uses, std::function<void()> release)
{
    Release entry{std::move(uses), std::move(release)};
    bool released = false;
    if (!entry.waitsForGraph())
    {
        detail::logFailure([&] { released = entry.run(); });
    }
    if (!released)
    {
        postpone(std::move(entry));
    }
}

bool releaseOverdue()
{
    if (isDriverInherited())
    {
        return false;
    }
    std::list<Release> due;
    {
        auto& postponed = postponedReleases();
        std::scoped_lock const lock{postponed.mutex};
        auto const goneCount = GraphLifetime::goneCount();
        if (goneCount == postponed.goneCount && !postponed.hasRetry)
        {
            return false;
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
    bool hasReleased = false;
    for (auto& release : due)
    {
        detail::logFailure([&] { release.run() ? void(hasReleased = true) : postpone(std::move(release)); });
    }
    return hasReleased;
}

} // namespace tensorhold
