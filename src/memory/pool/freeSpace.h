#pragma once

#include "memory/pages/planner.h"
#include "memory/pool/arenaTenant.h"
#include "memory/pool/laneTable.h"

#include <functional>
#include <map>

namespace tensorhold::detail::pool
{

//! A part of a pool that has addresses and whole pages of its own.
struct Arena
{
    std::array<Zone, 2> zones;            //!< By size class.
    std::array<RangeAllocator, 2> idle{}; //!< Their free addresses that no queued work uses.
    std::shared_ptr<ArenaTenant> tenant{};
};

//! How far a search for free memory goes. A miss first makes a brief one, whose time depends on its size and not on the
//! number of blocks or streams. Each such search goes on where the last one stopped.
struct Effort
{
    std::size_t wantedBytes{}; //!< 0 for a thorough search.

    [[nodiscard]] bool isThorough() const noexcept
    {
        return wantedBytes == 0;
    }

    //! `least`, and one more for each page that growing would cost instead.
    [[nodiscard]] std::size_t allow(std::size_t least) const noexcept
    {
        return isThorough() ? LaneTable::kAll : least + wantedBytes / (2 * kLargestSmallBlock);
    }

    [[nodiscard]] std::size_t getMostTimelines() const noexcept
    {
        return allow(16);
    }
};

//! A pool's arenas, and where in them the free memory is. The caller has the pool's lock, and no lane's unless a method
//! says so.
//! Invariant: a free address is in exactly one lane or idle set, which is one of its own zone.
class FreeSpace
{
public:
    //! It starts with the default arena.
    explicit FreeSpace(PageMap& pages);

    [[nodiscard]] ArenaId createArena();

    //! For a Reservation or a sleepable tag, which is `owner`. Users cannot name it.
    [[nodiscard]] ArenaId createHiddenArena(TagId owner);

    [[nodiscard]] static bool isHidden(ArenaId arena) noexcept
    {
        return (static_cast<std::uint32_t>(arena) & kHiddenArenaBit) != 0;
    }

    //! Throws Error, naming `operation`, unless createArena has made it or it is the default one.
    void requireUsersArena(ArenaId arena, char const* operation) const;

    //! The arena has no page, and no alias that is in use.
    void eraseArena(ArenaId arena);

    //! The arena for the blocks of a sleepable tag, or the default one if it has none yet. For a hit too.
    [[nodiscard]] ArenaId findTagArena(TagId tag) const noexcept
    {
        return mTagArenas[tag].load(std::memory_order_relaxed);
    }

    [[nodiscard]] ArenaId findOrAddTagArena(TagId tag);

    [[nodiscard]] Arena& arenaOf(ArenaId arena)
    {
        return mArenas.at(arena);
    }

    [[nodiscard]] std::map<ArenaId, Arena>& getArenas() noexcept
    {
        return mArenas;
    }

    [[nodiscard]] RangeAllocator& idleOf(Zone const& zone)
    {
        return arenaOf(zone.arena).idle[zone.sizeClass];
    }

    [[nodiscard]] LaneTable& getLanes() noexcept
    {
        return mLanes;
    }

    //! Takes `range` from the lane that has it free, if any, and returns the end of the work that may still use it.
    [[nodiscard]] std::optional<Milestone> takeFromLane(Zone const& zone, Range range);

    //! Finds out what work the lanes other than `caller` have finished.
    void pollLanes(Lane const* caller, DeviceFences& deviceFences, Effort effort = {});

    //! Moves what lanes other than `caller` no longer use to the idle sets: of `zone`, or of all zones for null.
    //! Returns whether there was any.
    bool gatherIdle(Lane const* caller, Zone const* zone, Effort effort = {});

    //! The fences that free memory waits for, except in the lanes of `except`.
    [[nodiscard]] Fences listFences(DeviceFences& deviceFences, Timeline const* except);

    //! The idle pages, and those that only `user`'s own work may use, in address order. Sleeping zones lend none. The
    //! caller has the lock of `user`'s lanes.
    [[nodiscard]] std::vector<SparePage> listSpares(Timeline const* user, Effort effort = {});

    //! Visits a zone's wholly idle pages in address order, for as long as `visit` returns true. Returns false if it
    //! has not.
    bool forEachIdlePage(Zone const& zone, std::function<bool(SparePage const&)> const& visit);

    //! All free ranges, after a check of the invariant.
    [[nodiscard]] std::vector<Range> validate();

private:
    //! Set in the id of each arena that the pool keeps to itself.
    static constexpr std::uint32_t kHiddenArenaBit = std::uint32_t{1} << 31;

    ArenaId addArena(std::uint32_t flags, TagId owner);
    bool forEachPageIn(RangeAllocator& owner, Range range, std::function<bool(SparePage const&)> const& visit) const;
    void addSpares(Zone& zone, Lane* lane, Effort effort, std::vector<SparePage>& spares);

    LaneTable mLanes;
    std::array<std::atomic<ArenaId>, std::size_t{1} << kTagBits> mTagArenas{}; //!< By tag.
    PageMap& mPages;
    std::map<ArenaId, Arena> mArenas;
    std::uint32_t mArenasMade{};
};

} // namespace tensorhold::detail::pool
