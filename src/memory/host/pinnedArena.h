#pragma once

#include "core/rangeAllocator.h"

#include <atomic>
#include <map>
#include <span>

namespace tensorhold
{

//! Pinned memory for one owner, in chunks whose sizes that owner chooses, so that it pins little more than it needs.
//! Not thread-safe. Invariants: no block spans two chunks, since a transfer cannot; `counter` includes every chunk.
class PinnedArena
{
public:
    explicit PinnedArena(std::atomic<std::size_t>& counter) noexcept
        : mCounter{counter}
    {
    }

    PinnedArena(PinnedArena const&) = delete;
    PinnedArena& operator=(PinnedArena const&) = delete;
    //! No work may use the memory.
    ~PinnedArena();

    //! If no chunk has room, it pins one of `chunkBytes` or, failing that, just enough. Blocks whose sizes are all
    //! multiples of a power of two are aligned to it, up to a page.
    [[nodiscard]] std::span<std::byte> take(std::size_t bytes, std::size_t chunkBytes);
    //! No work may use the block any more.
    void give(std::span<std::byte> block);

    void unpinEmptyChunks();

    void validate() const;

private:
    struct Chunk
    {
        Range addresses;
        RangeAllocator free{};
    };

    [[nodiscard]] Chunk& addChunk(std::size_t bytes);
    void unpin(Chunk const& chunk) noexcept;

    std::atomic<std::size_t>& mCounter;
    std::map<Address, Chunk> mChunks; //!< By their ends.
};

} // namespace tensorhold
