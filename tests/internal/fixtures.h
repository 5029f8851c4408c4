#pragma once

#include "memory/pool/inventory.h"
#include "memory/pool/reclaimer.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tensorhold/core/byteSize.h"

#include <random>

namespace tensorhold::detail::pool
{

using test::BlockedStream;
using Ranges = std::vector<Range>;

inline constexpr std::size_t kPage = 2 * kMiB;

inline Timeline timelineOf(StreamRef stream)
{
    return {stream, 0};
}

//! The work queued on `stream` so far. It has no fence yet.
inline Use useBy(StreamRef stream)
{
    auto const timeline = timelineOf(stream);
    return {timeline.mark(), timeline.getKey()};
}

inline UseSet setOf(std::initializer_list<Use> list)
{
    UseSet uses;
    std::ranges::for_each(list, [&uses](Use const& use) { uses.add(use); });
    return uses;
}

inline void finish(BlockedStream& busy)
{
    busy.release();
    busy.stream().synchronize();
}

//! Within [1, limit), and not empty.
inline Range drawRange(std::mt19937& random, Address limit)
{
    auto const begin = 1 + random() % (limit - 1);
    return {begin, std::min<Address>(limit, begin + 1 + random() % 8)};
}

//! A pool's parts on host pages. Nothing touches the memory, so a lane of a real stream can have it too.
class HostParts : public testing::Test
{
protected:
    ~HostParts() override
    {
        parts.pages.releaseAll();
    }

    Zone& zoneOf(ArenaId arena = ArenaId::kDEFAULT)
    {
        return parts.freeSpace.arenaOf(arena).zones[kLARGE];
    }

    Lane& laneOf(Timeline const& timeline = {})
    {
        return parts.freeSpace.getLanes().findOrAdd(timeline, ArenaId::kDEFAULT);
    }

    //! New pages at the start of a new region that has room for many more. The caller says where they are free.
    Range addPages(std::size_t count, ArenaId arena = ArenaId::kDEFAULT)
    {
        auto const begin = parts.pages.addRegion(zoneOf(arena), 64 * kPage).begin;
        std::vector<Placement> placements;
        for (std::size_t index = 0; index < count; ++index)
        {
            placements.push_back({{begin + index * kPage, begin + (index + 1) * kPage}});
        }
        parts.pages.place(zoneOf(arena), placements, {});
        return {begin, begin + count * kPage};
    }

    Range addIdlePages(std::size_t count, ArenaId arena = ArenaId::kDEFAULT)
    {
        auto const range = addPages(count, arena);
        parts.freeSpace.idleOf(zoneOf(arena)).give(range);
        return range;
    }

    PoolParts parts{-1, PageSource::forHost(), 8 * kPage};
    Trimmer trimmer{parts};
    Grower grower{parts, trimmer};
    Reclaimer reclaimer{parts, trimmer, grower};
};

} // namespace tensorhold::detail::pool
