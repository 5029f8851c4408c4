#pragma once

#include "memory/pool/range.h"
#include "memory/pool/timeline.h"
#include "tensorhold/memory/devicePool.h"

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

namespace tensorhold::detail::pool
{

//! The uses of blocks beyond the stream that frees them, and the freed blocks that still wait for one. Not thread-safe.
class HeldBlocks
{
public:
    struct Waiting
    {
        Range block;
        Fences fences;
    };

    //! `timeline` uses the live block up to `end` or, if `untilFreed`, up to the block's free.
    void addUse(Address block, Timeline::Key timeline, Milestone end, bool untilFreed);

    //! Adds the work queued so far to the use that `stream` has of the live block. False if it has none.
    [[nodiscard]] bool extendUse(Address block, StreamState const& stream);

    //! The live block was allocated during `timeline`'s capture.
    void addOrigin(Address block, Timeline const& timeline);

    void addHold(Address block, HoldOn what);
    void dropHold(Address block, HoldOn what);

    //! True, and the block is forgotten, if nothing but `timeline` itself uses it, so that its order protects it.
    [[nodiscard]] bool dismissIfOnlyUsedBy(Address block, Timeline const& timeline);

    //! Keeps a freed block until all its uses, and `timeline`'s work, have ended. Keeps it even if this throws.
    void setAside(Range block, Timeline const& timeline);

    //! Keeps a freed block until all its uses, and all work on `device`, have ended. Makes no driver call.
    void setAside(Range block, int device);

    //! Keeps the end that was cut off a live block until that block's uses so far, and all work on `device`, have
    //! ended. Makes no driver call.
    void setAsideTail(Address block, Range tail, int device);

    //! Forgets and returns the freed block at `address`, for the one that it was cut off. Empty if there is none.
    [[nodiscard]] Range takeBack(Address address);

    [[nodiscard]] std::size_t countHolds(Address block) const;
    [[nodiscard]] bool hasHoldOnPages(Address block) const;

    //! The fences that a freed block waits for. Absent if it waits for more than those.
    [[nodiscard]] std::optional<Fences> findFences(Address block, DeviceFences& deviceFences);

    //! The freed bytes, by what keeps them.
    struct Reasons
    {
        std::size_t holds{};
        std::size_t graphs{};
        std::size_t streams{};
    };

    [[nodiscard]] Reasons explain() const;

    //! Calls `release` with each freed block whose wait is over, and forgets it. If that gets a timeline too, the block
    //! still waits for the whole device, and only that timeline may have it meanwhile.
    void collect(DeviceFences& deviceFences, std::function<void(Range, Timeline const*)> const& release);

    //! The freed blocks that wait for nothing but fences.
    [[nodiscard]] std::vector<Waiting> listWaiting(DeviceFences& deviceFences);

    //! Adds to `fences` those of all freed blocks, also of the ones that wait for a graph as well.
    void listFences(DeviceFences& deviceFences, Fences& fences);

    //! Forgets a block from listWaiting, for which the caller now answers.
    void forget(Address block);

    [[nodiscard]] bool knows(Address block) const
    {
        return mRecords.contains(block);
    }

    [[nodiscard]] std::vector<Range> listFreed() const;

    [[nodiscard]] std::size_t getFreedBytes() const noexcept
    {
        return mFreedBytes;
    }

private:
    struct Use
    {
        Timeline::Key timeline;
        Milestone end;
        bool untilFreed{};
        bool isUnannounced{}; //!< Stands for any work on the device. The block's home need not wait for it.
    };

    struct Record
    {
        Range freed; //!< Empty while the block is live.
        std::size_t holds{};
        std::size_t holdsOnPages{}; //!< Among those.
        std::shared_ptr<GraphLifetime const> origin;
        std::vector<Use> uses;
        std::optional<Timeline> home; //!< The timeline that freed it, if that spans the device.
    };

    //! Without the uses that are over, and with one for all that wait for the same whole device.
    [[nodiscard]] static std::vector<Use> pruned(std::vector<Use> const& uses);
    Record& markFreed(Range block, Use last);
    //! Puts a freed block that has no hold on the list for what it waits for.
    void enqueue(Address block, Record const& record);
    void erase(Address block);

    std::unordered_map<Address, Record> mRecords;
    std::vector<Address> mAwaitingFences; //!< In the order of their frees, mostly.
    std::vector<Address> mAwaitingGraphs;
    std::uint64_t mGraphsGone{};
    std::size_t mFreedBytes{};
};

} // namespace tensorhold::detail::pool
