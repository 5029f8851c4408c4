#include "memory/host/segmentList.h"

#include "core/fail.h"

#include <iterator>

namespace tensorhold
{
namespace
{

void* addressOf(MemorySegment const& segment) noexcept
{
    return static_cast<std::byte*>(segment.basePointer) + segment.offset;
}

} // namespace

void SegmentList::append(Chunk chunk)
{
    if (chunk.base == nullptr)
    {
        fail("MemoryPool: its allocator returned null for a chunk of {} bytes", chunk.size);
    }
    insertFree(mSegments.end(), {chunk.base, chunk.size, 0, nullptr}, mNextPosition);
    mNextPosition += chunk.size;
    mReservedSize += chunk.size;
}

void* SegmentList::take(std::size_t size)
{
    auto* const record = static_cast<Record*>(mFree.findFirst(size));
    if (record == nullptr)
    {
        return nullptr;
    }
    auto const segment = record->segment;
    if (segment->size > size)
    {
        insertFree(std::next(segment), {segment->basePointer, segment->size - size, segment->offset + size, nullptr},
            record->position + size);
    }
    mFree.erase(*record);
    segment->size = size;
    segment->tag = addressOf(*segment);
    return segment->tag;
}

void SegmentList::giveBack(void* block) noexcept
{
    auto segment = mRecords.find(block)->second.segment;
    segment->tag = nullptr;
    if (auto const next = std::next(segment); next != mSegments.end() && next->offset > 0 && next->tag == nullptr)
    {
        segment->size += next->size;
        removeFree(next);
    }
    if (segment->offset > 0 && std::prev(segment)->tag == nullptr)
    {
        auto const previous = std::prev(segment);
        mFree.erase(recordOf(previous));
        previous->size += segment->size;
        remove(segment);
        segment = previous;
    }
    auto& record = recordOf(segment);
    record.size = segment->size;
    mFree.insert(record);
}

std::vector<SegmentList::Chunk> SegmentList::removeFreeChunks()
{
    auto chunks = getChunks();
    std::erase_if(chunks,
        [this](Chunk const& chunk)
        {
            auto const first = mRecords.find(chunk.base)->second.segment;
            return first->tag != nullptr || first->size < chunk.size;
        });
    for (auto const& chunk : chunks)
    {
        removeFree(mRecords.find(chunk.base)->second.segment);
        mReservedSize -= chunk.size;
    }
    return chunks;
}

std::vector<SegmentList::Chunk> SegmentList::getChunks() const
{
    std::vector<Chunk> chunks;
    for (auto const& segment : mSegments)
    {
        if (segment.offset == 0)
        {
            chunks.push_back({segment.basePointer, 0});
        }
        chunks.back().size += segment.size;
    }
    return chunks;
}

SegmentList::Record& SegmentList::recordOf(Iterator segment) noexcept
{
    return mRecords.find(addressOf(*segment))->second;
}

void SegmentList::insertFree(Iterator before, MemorySegment const& segment, std::uint64_t position)
{
    std::list<MemorySegment> added{segment};
    auto const [entry, isNew] = mRecords.try_emplace(addressOf(segment));
    if (!isNew)
    {
        fail("MemoryPool: its allocator gave out {} twice", addressOf(segment));
    }
    auto& record = entry->second;
    record.position = position;
    record.size = segment.size;
    record.segment = added.begin();
    mSegments.splice(before, added);
    mFree.insert(record);
}

void SegmentList::removeFree(Iterator segment) noexcept
{
    mFree.erase(recordOf(segment));
    remove(segment);
}

void SegmentList::remove(Iterator segment) noexcept
{
    mRecords.erase(addressOf(*segment));
    mSegments.erase(segment);
}

} // namespace tensorhold
