#pragma once

#include "copy/streaming/budgetKeeper.h"
#include "copy/streaming/orderOfUse.h"
#include "copy/streaming/streamingGraphs.h"

namespace tensorhold::streaming
{

//! Orders the groups' turns in their slots with the work of the caller's streams. WeightStreamer has the contracts. Not
//! thread-safe.
//!
//! Invariant: while a graph exists, a replay may overwrite any shared slot that is not held, and its half of the ring.
//! So every streamed group is saved then, and such a slot has no occupant.
class Turns
{
public:
    Turns(GroupStore& store, BudgetKeeper& keeper, std::size_t groupCount)
        : mStore{store}
        , mKeeper{keeper}
        , mGroupCount{groupCount}
        , mOrder{groupCount}
    {
    }

    void acquire(std::size_t group, StreamScope const& scope);
    void release(std::size_t group, StreamScope const& scope, WeightUse use);

    //! For a release whose stream is not known: waits for the whole device instead.
    void releaseAfterDevice(std::size_t group, int device, WeightUse use);

    [[nodiscard]] StreamingGraphs& getGraphs() noexcept
    {
        return mGraphs;
    }

    //! Fills in the counts of loads.
    void report(StreamerStats& stats) const noexcept;

private:
    void acquireInCapture(std::size_t group, StreamScope const& scope);
    [[nodiscard]] StreamingGraphs::Capture& findCapture(StreamScope const& scope);
    //! Queues the group's bytes into its slot, which the stream has waited for.
    void load(std::size_t group, PackedRing& ring, StreamScope const& scope);
    [[nodiscard]] std::span<std::byte> findRingMemory(bool isCaptured);
    //! The packed copies of the group, and of the streamed ones that are expected after it.
    [[nodiscard]] std::vector<SavedPieces const*> listUpcoming(std::size_t group, std::size_t ringBytes) const;
    //! Removes a holder. Throws Error, at the end, for a write that cannot be kept.
    void endTurn(std::size_t group, WeightUse use);

    GroupStore& mStore;
    BudgetKeeper& mKeeper;
    std::size_t mGroupCount;
    OrderOfUse mOrder;
    StreamingGraphs mGraphs;
    bool mIsRingSplit{};
    StreamerStats mCounts;
};

} // namespace tensorhold::streaming
