#pragma once

#include "core/forkWatch.h"
#include "core/rangeAllocator.h"
#include "group/arena.h"
#include "lifetime/useLog.h"
#include "tensorhold/core/dataType.h"
#include "tensorhold/core/shape.h"

#include <list>
#include <mutex>

namespace tensorhold::detail::sharing
{

//! What all ranks of an allocation must agree on.
struct Request
{
    std::size_t bytes;
    DataType type;
    Shape shape;
};

//! The blocks that this rank has dropped and not yet told its peers of.
struct Dropped
{
    struct Block
    {
        std::uint64_t serial;
        UseSet uses;
    };

    ForkWatch fork;
    std::mutex mutex;
    std::list<Block> blocks;
};

//! This rank's hold on a block that lies at one offset of every rank's page.
class Share
{
public:
    Share(std::shared_ptr<Arena const> arena, std::size_t offset, std::size_t bytes, std::size_t index,
        std::uint64_t serial, std::shared_ptr<Dropped> dropped);
    Share(Share const&) = delete;
    Share& operator=(Share const&) = delete;
    ~Share();

    [[nodiscard]] std::span<void* const> getPeers() const noexcept
    {
        return mPeers;
    }

    //! This rank's place among the peers.
    [[nodiscard]] std::size_t getIndex() const noexcept
    {
        return mIndex;
    }

    [[nodiscard]] void* getMulticast() const noexcept
    {
        return mArena->multicast ? mArena->multicast->data() + mOffset : nullptr;
    }

    [[nodiscard]] std::string const& getMulticastProblem() const noexcept
    {
        return mArena->multicastProblem;
    }

    [[nodiscard]] std::size_t getBytes() const noexcept
    {
        return mBytes;
    }

private:
    [[nodiscard]] MemoryType getMemoryType() const noexcept;

    std::shared_ptr<Arena const> mArena;
    std::size_t mOffset;
    std::size_t mBytes;
    std::size_t mIndex;
    std::uint64_t mSerial;
    std::shared_ptr<Dropped> mDropped;
    std::vector<void*> mPeers;
};

//! Places the tensors of one set of ranks. Not thread-safe.
//!
//! Invariant: the arenas, their free ranges and the blocks are the same on every rank, since they change only with
//! what all have heard in a vote. So each finds the same offset on its own.
class Team
{
public:
    //! `growth` describes the smallest arena.
    explicit Team(ArenaRequest growth);

    //! Collective.
    [[nodiscard]] std::unique_ptr<Share> allocate(Collective& call, Request const& request);

private:
    struct Heap
    {
        std::shared_ptr<Arena const> arena;
        RangeAllocator free{};
        std::size_t blocks{};
    };

    struct Block
    {
        Heap* heap;
        Range range;
        std::size_t holders; //!< The ranks that may still use it.
    };

    //! Compares the requests, and frees the blocks that all are done with. True if a rank has dropped more than that.
    bool confer(Collective& call, char const* step, Request const& request, Clock::time_point waitUntil);
    [[nodiscard]] std::string takeFinished(Clock::time_point waitUntil, bool& hasMore);
    [[nodiscard]] std::unique_ptr<Share> place(Collective const& call, std::size_t bytes);
    void grow(Collective& call, std::size_t bytes);

    ArenaRequest mGrowth;
    std::list<Heap> mHeaps;
    std::map<std::uint64_t, Block> mBlocks;
    std::uint64_t mSerials{};
    std::shared_ptr<Dropped> mDropped = std::make_shared<Dropped>();
};

} // namespace tensorhold::detail::sharing
