#include "lifetime/releases.h"

#include "lifetime/retireList.h"

#include <mutex>

namespace tensorhold
{
namespace
{

struct PostponedReleases
{
    static PostponedReleases& get()
    {
        static auto& postponed = *new PostponedReleases;
        return postponed;
    }

    void add(std::function<void()> release, UseSet uses)
    {
        std::scoped_lock const lock{mutex};
        list.add(std::move(release), std::move(uses));
    }

    auto takeDue()
    {
        std::scoped_lock const lock{mutex};
        return list.takeWaiting();
    }

    std::mutex mutex;
    RetireList<std::function<void()>> list;
};

//! False if it has to wait for a capture's end.
bool tryRelease(std::function<void()> const& release, UseSet& uses)
{
    bool const isIdle = uses.awaitQueuedWork();
    if (isIdle)
    {
        release();
    }
    return isIdle;
}

} // namespace

void releaseAfter(UseSet uses, std::function<void()> release)
{
    uses.close();
    bool isReleased = false;
    if (!uses.waitsForGraph() && !uses.hasHold())
    {
        detail::logFailure([&] { isReleased = tryRelease(release, uses); });
    }
    if (!isReleased)
    {
        PostponedReleases::get().add(std::move(release), std::move(uses));
    }
}

bool releaseOverdue()
{
    if (isDriverInherited())
    {
        return false;
    }
    bool hasReleased = false;
    for (auto& entry : PostponedReleases::get().takeDue())
    {
        // A release that fails here has had its second chance.
        detail::logFailure(
            [&]
            {
                if (tryRelease(entry.item, entry.uses))
                {
                    hasReleased = true;
                    return;
                }
                PostponedReleases::get().add(std::move(entry.item), std::move(entry.uses));
            });
    }
    return hasReleased;
}

} // namespace tensorhold
