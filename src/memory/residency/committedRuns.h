#pragma once

#include "memory/pool/poolParts.h"

#include <span>

namespace tensorhold::detail::pool
{

//! Which addresses of a Reservation are committed. The caller has the pool's lock.
//! Invariant: the pool's accounts and its observer have been told of exactly these runs.
class CommittedRuns
{
public:
    //! The runs lie in `zone`, and count under `tag`.
    CommittedRuns(Zone const& zone, TagId tag)
        : mZone{zone}
        , mTag{tag}
    {
    }

    //! Adds `changed` to the runs, or removes it. `liveBytes` is what then counts as asked for, by default all.
    void record(PoolParts& parts, std::span<Range const> changed, bool isAdded, std::optional<std::size_t> liveBytes);

    //! The parts of `ranges` that are not committed.
    [[nodiscard]] std::vector<Range> listMissing(std::span<Range const> ranges) const;

    //! The parts of `range` that are committed.
    [[nodiscard]] std::vector<Range> listWithin(Range range) const;

    [[nodiscard]] bool contains(Range range) const noexcept
    {
        return mRuns.contains(range);
    }

    //! In address order.
    [[nodiscard]] std::vector<LiveRange> list() const;

    //! What is asked for, and what is committed.
    [[nodiscard]] Tally getTally() const noexcept
    {
        return mTally;
    }

    //! `addresses` are the reservation's.
    void validate(Range addresses) const;

private:
    Zone const& mZone;
    TagId mTag;
    RangeAllocator mRuns;
    Tally mTally;
};

} // namespace tensorhold::detail::pool
