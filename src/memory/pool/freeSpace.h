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

//! A pool's arenas, and where in them the free memory is. Not thread-safe.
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

    //! The arena for the blocks of a sleepable tag, or the default one if it has none yet.
    [[nodiscard]] ArenaId findTagArena(TagId tag) const noexcept
    {
        return tag < mTagArenas.size() ? mTagArenas[tag] : ArenaId::kDEFAULT;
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

    //! The lane that has `range` free, or null.
    [[nodiscard]] Lane* findLaneWith(Zone const& zone, Range range);

    //! Finds out what work the lanes other than `caller` have finished, and drops the empty ones that can get no more.
    void pollLanes(Lane const* caller, DeviceFences& deviceFences);

    //! Moves what lanes other than `caller` no longer use to the idle sets: of `zone`, or of all zones for null.
    //! Returns whether there was any.
    bool gatherIdle(Lane const* caller, Zone const* zone);

    //! The fences that free memory waits for, except in the lanes of `except`.
    [[nodiscard]] Fences listFences(DeviceFences& deviceFences, Timeline const* except);

    //! The idle pages, and those that only `user`'s own work may use, in address order. Sleeping zones lend none.
    [[nodiscard]] std::vector<SparePage> listSpares(Timeline const* user);

    //! Visits a zone's wholly idle pages in address order, for as long as `visit` returns true. Returns false if it
    //! has not.
    bool forEachIdlePage(Zone const& zone, std::function<bool(SparePage const&)> const& visit);

    //! All free ranges, after a check of the invariant.
    [[nodiscard]] std::vector<Range> validate();

private:
    //! Set in the id of each arena that the pool keeps to itself.
    static constexpr std::uint32_t kHiddenArenaBit = std::uint32_t{1} << 31;

    ArenaId addArena(std::uint32_t flags, TagId owner);
    bool forEachPageIn(RangeAllocator& ranges, std::function<bool(SparePage const&)> const& visit) const;

    LaneTable mLanes;
    std::vector<ArenaId> mTagArenas; //!< By tag.
    PageMap& mPages;
    std::map<ArenaId, Arena> mArenas;
    std::uint32_t mArenasMade{};
};

} // namespace tensorhold::detail::pool
