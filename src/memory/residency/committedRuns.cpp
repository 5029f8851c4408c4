#include "memory/residency/committedRuns.h"

#include <algorithm>

namespace tensorhold::detail::pool
{

std::vector<Range> CommittedRuns::listMissing(std::span<Range const> ranges) const
{
    std::vector<Range> missing;
    for (auto rest : ranges)
    {
        for (auto const run : mRuns.listOverlapping(rest))
        {
            if (rest.begin < run.begin)
            {
                missing.push_back({rest.begin, run.begin});
            }
            rest.begin = run.end;
        }
        if (rest.begin < rest.end)
        {
            missing.push_back(rest);
        }
    }
    return missing;
}

std::vector<Range> CommittedRuns::listWithin(Range range) const
{
    std::vector<Range> parts;
    for (auto const run : mRuns.listOverlapping(range))
    {
        parts.push_back(run.clippedTo(range));
    }
    return parts;
}

void CommittedRuns::record(
    PoolParts& parts, std::span<Range const> changed, bool isAdded, std::optional<std::size_t> liveBytes)
{
    // To an observer each run is a block, so the runs that change are freed and allocated anew.
    auto const notify = [&](PoolEvent::Kind kind)
    {
        Range last;
        for (auto const range : parts.observer && !mZone.isAsleep ? changed : std::span<Range const>{})
        {
            for (auto const run : mRuns.listOverlapping({range.begin - 1, range.end + 1}))
            {
                if (std::exchange(last, run) != run)
                {
                    parts.notify({kind, run.begin, run.size(), mTag});
                }
            }
        }
    };
    notify(PoolEvent::Kind::kFREE);
    auto const before = mTally;
    for (auto const range : changed)
    {
        if (isAdded)
        {
            mRuns.give(range);
            mTally.roundedBytes += range.size();
        }
        else
        {
            mRuns.cut(range);
            mTally.roundedBytes -= range.size();
        }
    }
    mTally.liveBytes = liveBytes.value_or(mTally.roundedBytes);
    parts.accounts.resize(mTag, before, mTally, mZone.isAsleep);
    notify(PoolEvent::Kind::kALLOCATE);
}

std::vector<LiveRange> CommittedRuns::list() const
{
    std::vector<LiveRange> runs;
    auto bytesLeft = mTally.liveBytes;
    for (auto const run : mRuns.list())
    {
        runs.push_back({run, std::min(bytesLeft, run.size()), mTag, kLARGE, false, mZone.isAsleep});
        bytesLeft -= runs.back().bytes;
    }
    return runs;
}

void CommittedRuns::validate(Range addresses) const
{
    mRuns.validate();
    auto const runs = mRuns.list();
    require(std::ranges::all_of(runs, [addresses](Range run) { return addresses.contains(run); }),
        "a reservation commits only its own addresses", addresses.begin);
    require(sumSizes(runs) == mTally.roundedBytes && mTally.liveBytes <= mTally.roundedBytes,
        "a reservation counts its committed pages, which hold what is asked of it", addresses.begin);
}

} // namespace tensorhold::detail::pool
