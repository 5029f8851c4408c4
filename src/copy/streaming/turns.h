#pragma once

#include "copy/streaming/budgetKeeper.h"
#include "copy/streaming/orderOfUse.h"
#include "copy/streaming/streamingGraphs.h"
#include "copy/streaming/writeCheck.h"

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
    //! `check` is null if the caller's word on writes is taken.
    Turns(GroupStore& store, BudgetKeeper& keeper, WriteCheck* check, std::size_t groupCount)
        : mStore{store}
        , mKeeper{keeper}
        , mCheck{check}
        , mGroupCount{groupCount}
        , mOrder{groupCount}
    {
    }

    void acquire(std::size_t group, StreamScope const& scope);
    bool release(std::size_t group, StreamScope const& scope, WeightUse use);

    //! Waits for the checks of all turns so far. It keeps the undeclared writes that are still in their slots, and
    //! throws Error, once, for those that are not.
    void settleWrites();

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
    //! Queues what the check of this turn compares with. The stream has the group's bytes.
    void beginCheck(std::size_t group, StreamScope const& scope);
    //! Queues the check of the turn that ends, and returns kREAD or kWRITTEN for it.
    [[nodiscard]] WeightUse endCheck(std::size_t group, StreamScope const& scope, WeightUse use);
    [[nodiscard]] WeightUse findUseAfterFailure(WeightUse use);
    [[nodiscard]] bool needsCheck(std::size_t group) const noexcept;
    //! Whether a streamed group's slot still has what its last turn left there.
    [[nodiscard]] bool isStillInSlot(std::size_t group) const noexcept;
    //! Removes a holder. Throws Error, at the end, for a write that cannot be kept.
    void endTurn(std::size_t group, WeightUse use);

    GroupStore& mStore;
    BudgetKeeper& mKeeper;
    WriteCheck* mCheck;
    std::size_t mGroupCount;
    // The host waits for the checks of these groups.
    std::set<std::size_t> mUnknownUntilChecked; //!< They have been released with WeightUse::kUNKNOWN since their last.
    std::set<std::size_t> mUnknownForGood;      //!< They were written in a turn that was said to read.
    OrderOfUse mOrder;
    StreamingGraphs mGraphs;
    bool mIsRingSplit{};
    StreamerStats mCounts;
};

} // namespace tensorhold::streaming
