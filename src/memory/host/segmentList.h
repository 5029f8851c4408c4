#pragma once

#include "memory/host/firstFitTree.h"
#include "tensorhold/memory/memoryPool.h"

#include <list>
#include <unordered_map>
#include <vector>

namespace tensorhold
{

//! Places blocks in chunks, first fit. Never touches the memory. Not thread-safe. A call that throws changes nothing.
//! Invariants: each chunk's segments tile it, in order; no two free segments of a chunk are adjacent;
//!             every segment has a record, which is in the tree exactly when the segment is free.
class SegmentList
{
public:
    struct Chunk
    {
        void* base;
        std::size_t size;
    };

    void append(Chunk chunk);

    //! Carves `size` bytes, at least 1, from the front of the first free segment that has them. Null if none has.
    [[nodiscard]] void* take(std::size_t size);
    //! `block` is what take returned.
    void giveBack(void* block) noexcept;

    //! Removes and returns the chunks that are wholly free.
    [[nodiscard]] std::vector<Chunk> removeFreeChunks();
    [[nodiscard]] std::vector<Chunk> getChunks() const;

    [[nodiscard]] std::list<MemorySegment> const& getSegments() const noexcept
    {
        return mSegments;
    }

    [[nodiscard]] std::size_t getReservedSize() const noexcept
    {
        return mReservedSize;
    }

private:
    using Iterator = std::list<MemorySegment>::iterator;

    //! Its position counts bytes through the chunks, in the order that they were appended.
    struct Record : FirstFitTree::Node
    {
        Iterator segment;
    };

    [[nodiscard]] Record& recordOf(Iterator segment) noexcept;
    void insertFree(Iterator before, MemorySegment const& segment, std::uint64_t position);
    void removeFree(Iterator segment) noexcept;
    void remove(Iterator segment) noexcept;

    std::list<MemorySegment> mSegments;
    std::unordered_map<void*, Record> mRecords; //!< By the segment's address.
    FirstFitTree mFree;
    std::uint64_t mNextPosition{};
    std::size_t mReservedSize{};
};

} // namespace tensorhold
