#pragma once

#include "core/rangeAllocator.h"
#include "memory/runtime/addressMap.h"
#include "tensorhold/memory/memoryPool.h"

namespace tensorhold
{

//! Places the blocks of a MemoryPool in its chunks, first fit. Never touches the memory. Not thread-safe.
//!
//! Each byte has a position. Chunks get theirs in the order of their arrival, with a gap after each, so the lowest
//! position that fits is the first fit, and chunks that happen to touch in memory never merge.
//! Invariant: each chunk's segments tile it in order, and the free ones are exactly the ranges of free positions.
class ChunkLayout
{
public:
    using Segments = std::list<MemorySegment>;

    struct Placed
    {
        Range positions;
        Segments::iterator segment; //!< Its `tag` is the block's address.
    };

    //! Throws Error, and changes nothing, if `chunk` begins at null or overlaps another.
    void addChunk(Range chunk);
    //! Removes and returns the chunks that are wholly free.
    [[nodiscard]] std::vector<Range> takeFreeChunks();
    [[nodiscard]] std::vector<Range> listChunks() const;

    //! Carves `size` bytes, at least 1, from the front of the first free segment that has them.
    [[nodiscard]] std::optional<Placed> take(std::size_t size);
    void giveBack(Placed block);

    [[nodiscard]] Segments const& getSegments() const noexcept
    {
        return mSegments;
    }

    [[nodiscard]] std::size_t getReservedSize() const noexcept
    {
        return mReservedSize;
    }

    void validate() const;

private:
    Segments mSegments;
    AddressMap<Range> mChunks; //!< Each chunk's positions, by its addresses.
    RangeAllocator mFreePositions;
    AddressMap<Segments::iterator> mFreeSegments; //!< By their positions.
    Address mNextPosition = 1;
    std::size_t mReservedSize{};
};

} // namespace tensorhold
