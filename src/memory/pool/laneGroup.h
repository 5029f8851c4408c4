#pragma once

#include "memory/pool/lane.h"
#include "memory/pool/meter.h"

#include <map>
#include <optional>

namespace tensorhold::detail::pool
{

//! The lanes of one timeline, one for each arena. The meter's lock guards them all, and is the only one that a hit
//! takes. `key` and the set of lanes change only under the pool's lock as well, so either is enough to read them.
struct alignas(64) LaneGroup
{
    //! Null if it has none there. The caller has the meter's lock.
    [[nodiscard]] Lane* findForHit(ArenaId arena) noexcept
    {
        auto*& lane = recent[static_cast<std::size_t>(arena) % recent.size()];
        if (lane == nullptr || lane->getArena() != arena) [[unlikely]]
        {
            lane = find(arena);
        }
        return lane;
    }

    [[nodiscard]] Lane* find(ArenaId arena) noexcept
    {
        auto const found = lanes.find(arena);
        return found != lanes.end() ? &found->second : nullptr;
    }

    std::optional<Timeline::LaneKey> key; //!< Empty while it waits to be used for another timeline.
    std::array<Lane*, 4> recent{};
    std::uint32_t hits{};
    bool isStocked{}; //!< See LaneTable::markStocked.
    Meter meter;
    LaneGroup* nextArrival{};
    std::map<ArenaId, Lane> lanes;
};

} // namespace tensorhold::detail::pool
