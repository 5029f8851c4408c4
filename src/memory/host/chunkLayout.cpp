#include "memory/host/chunkLayout.h"

#include "device/driver.h"

namespace tensorhold
{

void ChunkLayout::addChunk(Range chunk)
{
    if (chunk.begin == 0)
    {
        fail("MemoryPool: its allocator returned null for a chunk of {} bytes", chunk.size());
    }
    if (mChunks.findOverlap(chunk) != nullptr)
    {
        fail("MemoryPool: its allocator gave out {:#x} twice", chunk.begin);
    }
    Range const positions{mNextPosition, mNextPosition + chunk.size()};
    mNextPosition = positions.end + 1;
    mFreeSegments.insert(positions, mSegments.insert(mSegments.end(), {toPointer(chunk.begin), chunk.size(), 0, {}}));
    mChunks.insert(chunk, positions);
    mFreePositions.give(positions);
    mReservedSize += chunk.size();
}

std::vector<Range> ChunkLayout::takeFreeChunks()
{
    auto chunks = listChunks();
    std::erase_if(chunks, [this](Range chunk) { return !mFreePositions.contains(mChunks.find(chunk.begin)->value); });
    for (auto const chunk : chunks)
    {
        auto const positions = mChunks.find(chunk.begin)->value;
        mSegments.erase(mFreeSegments.find(positions.begin)->value);
        mFreeSegments.extract(positions.begin);
        mFreePositions.cut(positions);
        mChunks.extract(chunk.begin);
        mReservedSize -= chunk.size();
    }
    return chunks;
}

std::vector<Range> ChunkLayout::listChunks() const
{
    std::vector<Range> chunks;
    mChunks.forEach([&](auto const& chunk) { chunks.push_back(chunk.range); });
    return chunks;
}

std::optional<ChunkLayout::Placed> ChunkLayout::take(std::size_t size)
{
    Segments carved(1); // Made first, so that nothing can fail once the positions are taken.
    auto const position = mFreePositions.take(size);
    if (position == 0)
    {
        return std::nullopt;
    }
    auto& [freePositions, rest] = *mFreeSegments.find(position);
    auto* const address = static_cast<std::byte*>(rest->basePointer) + rest->offset;
    carved.front() = {rest->basePointer, size, rest->offset, address};
    Placed const block{{position, position + size}, carved.begin()};
    mSegments.splice(rest, carved);
    if (rest->size == size)
    {
        mSegments.erase(rest);
        mFreeSegments.extract(position);
        return block;
    }
    rest->offset += size;
    rest->size -= size;
    freePositions.begin += size; // The map is ordered by the ranges' ends, so a beginning may move.
    return block;
}

void ChunkLayout::giveBack(Placed block)
{
    auto merged = block.positions;
    if (auto const* const before = mFreeSegments.find(merged.begin - 1))
    {
        merged.begin = before->range.begin;
        block.segment->offset = before->value->offset;
        mSegments.erase(before->value);
    }
    if (auto const* const after = mFreeSegments.find(merged.end))
    {
        merged.end = after->range.end;
        mSegments.erase(after->value);
    }
    block.segment->size = merged.size();
    block.segment->tag = nullptr;
    mFreeSegments.insert(merged, block.segment); // This replaces the neighbours' entries.
    mFreePositions.give(block.positions);
}

void ChunkLayout::validate() const
{
    std::vector<Range> free;
    std::size_t tiled = 0;
    Address previousEnd = 0;
    for (auto const& segment : mSegments)
    {
        auto const begin = mChunks.find(toAddress(segment.basePointer))->value.begin + segment.offset;
        require(begin == previousEnd || (segment.offset == 0 && begin > previousEnd), "segments are in order", begin);
        previousEnd = begin + segment.size;
        tiled += segment.size;
        if (segment.tag == nullptr)
        {
            auto const* const entry = mFreeSegments.find(begin);
            require(entry != nullptr && &*entry->value == &segment, "a free segment is found by its position", begin);
            free.push_back(entry->range);
        }
    }
    require(tiled == mReservedSize, "the segments tile the chunks");
    require(free == mFreePositions.list(), "the free segments are the ranges of free positions");
}

} // namespace tensorhold
