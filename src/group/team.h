#pragma once

#include "core/forkWatch.h"
#include "core/rangeAllocator.h"
#include "group/groupArena.h"
#include "lifetime/retireList.h"
#include "tensorhold/core/dataType.h"
#include "tensorhold/core/shape.h"

#include <list>
#include <mutex>

namespace tensorhold::detail::sharing
{

//! What all ranks of an allocation must agree on.
struct TensorRequest
{
    std::size_t bytes;
    DataType type;
    Shape shape;
};

//! The serial numbers of the allocations that this rank has dropped and not yet told its peers of.
struct DroppedSerials
{
    ForkWatch fork;
    std::mutex mutex;
    RetireList<std::uint64_t> serials;
};

//! This rank's hold on the memory of one tensor, which lies at the same offset in every rank's page of an arena.
class TeamAllocation
{
public:
    TeamAllocation(std::shared_ptr<GroupArena const> arena, std::size_t offset, std::size_t bytes, std::size_t index,
        std::uint64_t serial, std::shared_ptr<DroppedSerials> dropped);
    TeamAllocation(TeamAllocation const&) = delete;
    TeamAllocation& operator=(TeamAllocation const&) = delete;
    ~TeamAllocation();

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

    std::shared_ptr<GroupArena const> mArena;
    std::size_t mOffset;
    std::size_t mBytes;
    std::size_t mIndex;
    std::uint64_t mSerial;
    std::shared_ptr<DroppedSerials> mDropped;
    std::vector<void*> mPeers;
};

//! Places the tensors of one set of ranks. Not thread-safe.
//!
//! Invariant: the arenas, their free ranges and the placements are the same on every rank, since they change only
//! with what all ranks have heard in a vote. So each rank finds the same offset on its own.
class Team
{
public:
    //! `growth` describes the smallest arena.
    explicit Team(ArenaRequest growth);

    //! Collective.
    [[nodiscard]] std::unique_ptr<TeamAllocation> allocate(Collective& call, TensorRequest const& request);

private:
    struct ArenaSpace
    {
        std::shared_ptr<GroupArena const> arena;
        RangeAllocator free{};
        std::size_t placements{};
    };

    //! Where an allocation lies.
    struct Placement
    {
        ArenaSpace* space;
        Range range;
        std::size_t holders; //!< The ranks that may still use it.
    };

    //! One vote: checks that all ranks ask for the same, and frees the allocations that all are done with. True if some
    //! rank has dropped others that its GPU may still be using.
    bool agree(Collective& call, char const* step, TensorRequest const& request, Clock::time_point waitUntil);
    //! Packs the serial numbers of the dropped allocations whose work ends by `waitUntil`. Sets `hasMore` if any
    //! remain.
    [[nodiscard]] std::string takeFinished(Clock::time_point waitUntil, bool& hasMore);
    //! Null if no arena has room.
    [[nodiscard]] std::unique_ptr<TeamAllocation> place(Collective const& call, std::size_t bytes);
    void grow(Collective& call, std::size_t bytes);

    ArenaRequest mGrowth;
    std::list<ArenaSpace> mSpaces;
    std::map<std::uint64_t, Placement> mPlacements; //!< By serial number.
    std::uint64_t mSerials{};
    std::shared_ptr<DroppedSerials> mDropped = std::make_shared<DroppedSerials>();
};

} // namespace tensorhold::detail::sharing
