#pragma once

#include "core/invariant.h"
#include "lifetime/useSet.h"

#include <limits>
#include <list>

namespace tensorhold
{

//! Things that their owner has let go of, and that wait until their uses are over. Not thread-safe. The caller takes
//! finished entries out and releases them itself, so it can do that without its lock.
//!
//! Invariant: an entry that waits for a graph or a hold is parked. Those can wait for ever, so they are looked at again
//! only after some graph or hold has ended.
template <typename T>
class RetireList
{
public:
    struct Entry
    {
        T item;
        UseSet uses;
        bool isParked{};
    };

    using Entries = std::list<Entry>;
    //! Valid until the entry is taken out.
    using Handle = typename Entries::iterator;

    //! Closes `uses`, and makes no driver call.
    Handle add(T item, UseSet uses)
    {
        uses.close();
        Entries added;
        auto const entry = added.insert(added.end(), Entry{std::move(item), std::move(uses)});
        putBack(std::move(added));
        return entry;
    }

    //! Takes one entry out, whatever it waits for.
    [[nodiscard]] Entry take(Handle entry)
    {
        auto taken = std::move(*entry);
        (taken.isParked ? mParked : mWaiting).erase(entry);
        return taken;
    }

    //! Takes entries in again, as after a failed release.
    void putBack(Entries entries)
    {
        while (!entries.empty())
        {
            entries.front().isParked = mustPark(entries.front().uses);
            auto& list = entries.front().isParked ? mParked : mWaiting;
            list.splice(list.end(), entries, entries.begin());
        }
    }

    //! Takes out the entries whose uses are over. If a poll throws, it takes none.
    //!
    //! It stops after `mostMisses` that are still in use, and moves those to the back. So a backlog does not slow every
    //! call, and each entry gets its turn.
    [[nodiscard]] Entries takeFinished(
        DeviceFences& deviceFences, std::size_t mostMisses = std::numeric_limits<std::size_t>::max())
    {
        unpark();
        Entries finished;
        auto left = mWaiting.size();
        std::vector<Timeline::Key> lagging;
        try
        {
            for (; left > 0 && mostMisses > 0; --left)
            {
                // That a timeline is busy tells nothing of its older entries, which may now come later.
                if (mIsOutOfOrder)
                {
                    lagging.clear();
                }
                bool const isOver = mWaiting.front().uses.isOver(deviceFences, lagging);
                auto& list = isOver ? finished : mWaiting;
                list.splice(list.end(), mWaiting, mWaiting.begin());
                mostMisses -= isOver ? 0 : 1;
            }
        }
        catch (...)
        {
            mWaiting.splice(mWaiting.begin(), finished);
            mIsOutOfOrder = true;
            throw;
        }
        mIsOutOfOrder = mWaiting.size() > 1 && (mIsOutOfOrder || left > 0);
        return finished;
    }

    //! Takes out all that wait for nothing but queued work, for a caller that will wait for it.
    [[nodiscard]] Entries takeWaiting()
    {
        unpark();
        return std::exchange(mWaiting, {});
    }

    //! Takes out the entries that `predicate` accepts, whatever they wait for.
    template <typename Predicate>
    [[nodiscard]] Entries takeIf(Predicate predicate)
    {
        Entries taken;
        for (auto* const list : {&mWaiting, &mParked})
        {
            for (auto next = list->begin(); next != list->end();)
            {
                if (auto const entry = next++; predicate(*entry))
                {
                    taken.splice(taken.end(), *list, entry);
                }
            }
        }
        return taken;
    }

    //! Visits the entries that wait for nothing but queued work. `visit` may poll their uses and place their fences.
    template <typename Visit>
    void forEachWaiting(Visit visit)
    {
        unpark();
        std::ranges::for_each(mWaiting, visit);
    }

    template <typename Visit>
    void forEach(Visit visit) const
    {
        std::ranges::for_each(mWaiting, visit);
        std::ranges::for_each(mParked, visit);
    }

    //! The fences to wait for, after which takeFinished finds all that it can.
    [[nodiscard]] Fences listFences(DeviceFences& deviceFences)
    {
        Fences fences;
        forEachWaiting([&](Entry& entry) { entry.uses.listFences(deviceFences, fences); });
        return fences;
    }

    [[nodiscard]] bool empty() const noexcept
    {
        return mWaiting.empty() && mParked.empty();
    }

    void validate() const
    {
        for (auto const& entry : mWaiting)
        {
            require(!mustPark(entry.uses), "what waits for a graph or a hold is parked");
        }
    }

private:
    [[nodiscard]] static bool mustPark(UseSet const& uses) noexcept
    {
        return uses.waitsForGraph() || uses.hasHold();
    }

    void unpark()
    {
        auto const ended = GraphLifetime::goneCount() + HoldToken::countEnded();
        if (std::exchange(mEndedAtLastLook, ended) != ended)
        {
            putBack(std::exchange(mParked, {}));
        }
    }

    Entries mWaiting;
    Entries mParked;
    std::uint64_t mEndedAtLastLook{};
    bool mIsOutOfOrder{}; //!< A look that stopped early has left older entries behind newer ones.
};

} // namespace tensorhold
