#pragma once

#include "memory/pool/lane.h"

#include <array>
#include <map>
#include <utility>

namespace tensorhold::detail::pool
{

//! A pool's lanes, by timeline and arena. Not thread-safe.
class LaneTable
{
public:
    using Lanes = std::map<std::pair<Timeline::LaneKey, ArenaId>, Lane>;

    //! The lane of a known stream outside capture, or of the host for null. Null unless it was looked up lately.
    [[nodiscard]] Lane* findRecent(StreamState const* stream, UsedBy usedBy, ArenaId arena) const noexcept
    {
        auto const& recent = mRecent[slotOf(stream, usedBy, arena)];
        return recent.stream == stream && recent.arena == arena ? recent.lane : nullptr;
    }

    [[nodiscard]] Lane* find(Timeline const& timeline, ArenaId arena)
    {
        auto const found = mLanes.find({timeline.getLaneKey(), arena});
        return found != mLanes.end() ? &found->second : nullptr;
    }

    [[nodiscard]] Lane& findOrAdd(Timeline const& timeline, ArenaId arena)
    {
        auto& lane = mLanes.try_emplace({timeline.getLaneKey(), arena}, timeline, arena).first->second;
        if (!mIsWatched && (timeline.is(Timeline::Kind::kKNOWN) || timeline.is(Timeline::Kind::kHOST)))
        {
            mRecent[slotOf(timeline.getState(), timeline.getUsedBy(), arena)] = {timeline.getState(), arena, &lane};
        }
        return lane;
    }

    //! While watched, no lane is recent. So every call takes the slow path, and only that has to record or check it.
    void setWatched(bool isWatched) noexcept
    {
        mIsWatched = isWatched;
        mRecent = {};
    }

    template <typename Predicate>
    void eraseIf(Predicate predicate)
    {
        if (std::erase_if(mLanes, [&](auto const& entry) { return predicate(entry.second); }) != 0)
        {
            mRecent = {};
        }
    }

    [[nodiscard]] Lanes& all() noexcept
    {
        return mLanes;
    }

private:
    static constexpr int kRecentBits = 8;

    struct Recent
    {
        StreamState const* stream;
        ArenaId arena;
        Lane* lane;
    };

    //! Each kind of use has one half of the slots, so a slot need not say which it is for.
    [[nodiscard]] static std::size_t slotOf(StreamState const* stream, UsedBy usedBy, ArenaId arena) noexcept
    {
        return (static_cast<std::size_t>(usedBy) << kRecentBits)
            + hashToBits(reinterpret_cast<std::uint64_t>(stream) + static_cast<std::uint64_t>(arena), kRecentBits);
    }

    std::array<Recent, std::size_t{2} << kRecentBits> mRecent{};
    Lanes mLanes;
    bool mIsWatched{};
};

} // namespace tensorhold::detail::pool
