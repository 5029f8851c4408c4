#include "io/traceBuilder.h"

#include "core/fail.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace tensorhold
{
namespace
{

template <typename Index>
Index nextIndex(std::size_t count, std::string_view what)
{
    if (count > std::numeric_limits<Index>::max())
    {
        fail("the log has more than {} {}, the most that can be replayed", count, what);
    }
    return static_cast<Index>(count);
}

} // namespace

void TraceBuilder::allocate(Row const& row)
{
    if (row.bytes == 0 || row.pointer == 0)
    {
        ++(row.bytes == 0 ? mTrace.emptyCalls : mTrace.failedAllocations);
        return;
    }
    if (auto const [block, isNew] = mLive.try_emplace(row.pointer, mTrace.calls.size()); !isNew)
    {
        fail("{:#x} is allocated again while its block from line {} is live: rows are missing, repeated or reordered",
            row.pointer, mTrace.lines[block->second]);
    }
    if (row.bytes > std::numeric_limits<std::size_t>::max() - mLiveBytes)
    {
        fail("{} bytes on top of {} live bytes do not fit in 64 bits", row.bytes, mLiveBytes);
    }
    mLiveBytes += row.bytes;
    mTrace.peakLiveBytes = std::max(mTrace.peakLiveBytes, mLiveBytes);
    if (mFreeSlots.empty())
    {
        mFreeSlots.push_back(nextIndex<std::uint32_t>(mTrace.slotCount++, "live blocks"));
    }
    add(row, row.bytes, mFreeSlots.back(), false);
    mFreeSlots.pop_back();
}

void TraceBuilder::free(Row const& row)
{
    auto const block = mLive.find(row.pointer);
    if (block == mLive.end())
    {
        ++(row.bytes == 0 || row.pointer == 0 ? mTrace.emptyCalls : mTrace.unknownFrees);
        return;
    }
    auto const allocation = mTrace.calls[block->second];
    if (row.bytes != 0 && row.bytes != allocation.bytes)
    {
        fail("{:#x} is freed with {} bytes, but line {} allocated {}: rows are missing, changed or reordered",
            row.pointer, row.bytes, mTrace.lines[block->second], allocation.bytes);
    }
    add(row, allocation.bytes, allocation.slot, true);
    mLiveBytes -= allocation.bytes;
    mFreeSlots.push_back(allocation.slot);
    mLive.erase(block);
}

void TraceBuilder::add(Row const& row, std::size_t bytes, std::uint32_t slot, bool isFree)
{
    auto stream = mStreams.find(row.stream);
    if (stream == mStreams.end())
    {
        stream = mStreams.emplace(row.stream, nextIndex<std::uint16_t>(mTrace.streamCount++, "streams")).first;
    }
    mTrace.calls.push_back({bytes, slot, stream->second, isFree});
    mTrace.lines.push_back(row.line);
}

Trace TraceBuilder::finish() &&
{
    if (mTrace.calls.empty())
    {
        fail("the log allocates nothing, so there is nothing to replay or draw");
    }
    for (auto const& block : mLive)
    {
        mTrace.closingFrees.emplace_back(mTrace.calls[block.second]).isFree = true;
    }
    // Sort them, since the hash table's order would depend on the recorded addresses.
    std::sort(mTrace.closingFrees.begin(), mTrace.closingFrees.end(),
        [](TraceCall const& left, TraceCall const& right) { return left.slot < right.slot; });
    return std::move(mTrace);
}

} // namespace tensorhold
