#include "memory/host/pinnedArena.h"

#include "core/invariant.h"
#include "core/sizeMath.h"
#include "device/driver.h"
#include "memory/host/pinnedBlock.h"
#include "tensorhold/core/error.h"

namespace tensorhold
{

PinnedArena::~PinnedArena()
{
    for (auto const& [end, chunk] : mChunks)
    {
        unpin(chunk);
    }
}

std::span<std::byte> PinnedArena::take(std::size_t bytes, std::size_t chunkBytes)
{
    auto const blockAt = [bytes](Address address) {
        return std::span{static_cast<std::byte*>(toPointer(address)), bytes};
    };
    for (auto& [end, chunk] : mChunks)
    {
        if (auto const address = chunk.free.take(bytes))
        {
            return blockAt(address);
        }
    }
    try
    {
        return blockAt(addChunk(std::max(bytes, chunkBytes)).free.take(bytes));
    }
    catch (OutOfMemory const&)
    {
        // Pressure has run by now, but does not know of our chunks.
        unpinEmptyChunks();
        return blockAt(addChunk(bytes).free.take(bytes));
    }
}

void PinnedArena::give(std::span<std::byte> block)
{
    auto const begin = toAddress(block.data());
    mChunks.upper_bound(begin)->second.free.give({begin, begin + block.size()});
}

void PinnedArena::unpinEmptyChunks()
{
    for (auto next = mChunks.begin(); next != mChunks.end();)
    {
        if (auto const each = next++; each->second.free.contains(each->second.addresses))
        {
            unpin(mChunks.extract(each).mapped());
        }
    }
}

void PinnedArena::validate() const
{
    std::size_t bytes = 0;
    for (auto const& [end, chunk] : mChunks)
    {
        chunk.free.validate();
        for (auto const range : chunk.free.list())
        {
            require(chunk.addresses.contains(range), "no block spans two chunks", range.begin);
        }
        bytes += chunk.addresses.size();
    }
    require(bytes <= mCounter, "the counter includes every chunk");
}

PinnedArena::Chunk& PinnedArena::addChunk(std::size_t bytes)
{
    auto const size = roundUp(bytes, hostPageSize());
    auto const begin = toAddress(pinBlock(size, OnFork::kABSENT));
    auto& chunk = mChunks.emplace(begin + size, Chunk{{begin, begin + size}}).first->second;
    chunk.free.give(chunk.addresses);
    mCounter += size;
    return chunk;
}

void PinnedArena::unpin(Chunk const& chunk) noexcept
{
    mCounter -= chunk.addresses.size();
    detail::logFailure([&] { unpinBlock(toPointer(chunk.addresses.begin)); });
}

} // namespace tensorhold
