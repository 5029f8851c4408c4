#pragma once

#include "core/range.h"
#include "lifetime/retireList.h"
#include "memory/runtime/addressMap.h"

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

namespace tensorhold::detail::pool
{

//! The uses of a pool's live memory beyond the stream that will free it, and the freed memory that still waits for one.
//! Live memory is named by its first address. Not thread-safe.
//! Invariant: the held bytes are those of the freed ranges, none of which overlap.
class HeldBlocks
{
public:
    struct Freed
    {
        Range addresses;
        //! The timeline that freed it, if that spans the device. That one need not wait for unannounced uses.
        std::optional<Timeline> home{};
        bool isOfReservation{};
    };

    //! A freed block that waits for nothing but fences.
    struct Waiting
    {
        Range block;
        Fences fences;
    };

    //! The held bytes, by what keeps them.
    struct Reasons
    {
        std::size_t holds{};
        std::size_t graphs{};
        std::size_t streams{};
    };

    void addUse(Address live, Use use);

    //! The same for the freed memory at `address`. The use is not one that lasts until a free.
    void addUseOfFreed(Address address, Use use);

    //! Adds the work queued so far to the use that `stream` has of the memory. False if it has none.
    [[nodiscard]] bool extendUse(Address live, StreamState const& stream);

    //! The live block was allocated during `timeline`'s capture.
    void addOrigin(Address block, Timeline const& timeline);

    //! Null if it has none.
    [[nodiscard]] UseSet const* findUses(Address live) const;

    //! A copy of the uses that the freed block at `address` waits for.
    [[nodiscard]] UseSet findFreedUses(Address address) const;

    //! Forgets the uses of memory that is gone.
    void dropUses(Address live);

    //! True, and the block is forgotten, if nothing but `timeline` itself uses it, so that its order protects it.
    [[nodiscard]] bool dismissIfOnlyUsedBy(Address block, Timeline const& timeline);

    //! Keeps a freed block until all its uses, and `timeline`'s work, have ended. Keeps it even if this throws.
    void setAside(Range block, Timeline const& timeline);

    //! Keeps a freed block until all its uses, and all work on `device`, have ended. Makes no driver call.
    void setAside(Range block, int device);

    //! Keeps pages that a Reservation has given up until `uses` have ended. Makes no driver call.
    void setAsidePages(Range pages, UseSet uses);

    //! Places the fences for such pages that have none yet, other than those in `except`, and returns them.
    [[nodiscard]] Fences fencePages(DeviceFences& deviceFences, Range except);

    //! Stops keeping what it has of `range`, for which the caller now answers. Returns the uses of that.
    UseSet takeBack(Range range);

    //! Calls `release` with the freed memory whose wait is over, and forgets it. If that gets a timeline too, the
    //! memory still waits for the whole device, and only that timeline may have it meanwhile. For `mostMisses`, see
    //! RetireList::takeFinished.
    void collect(DeviceFences& deviceFences, std::function<void(Range, Timeline const*)> const& release,
        std::size_t mostMisses = std::numeric_limits<std::size_t>::max());

    [[nodiscard]] std::vector<Waiting> listWaitingBlocks(DeviceFences& deviceFences);

    //! The fences of the freed memory that waits for nothing else.
    [[nodiscard]] Fences listFences(DeviceFences& deviceFences);

    [[nodiscard]] RetireList<Freed> const& getFreed() const noexcept
    {
        return mFreed;
    }

    [[nodiscard]] std::vector<Range> listFreed() const;

    [[nodiscard]] std::size_t getFreedBytes() const noexcept
    {
        return mFreedBytes;
    }

    [[nodiscard]] Reasons explain() const;

    void validate() const;

private:
    struct Live
    {
        UseSet uses;
        std::shared_ptr<GraphLifetime const> origin;
    };

    [[nodiscard]] UseSet takeUses(Address block);
    UseSet& retire(Freed freed, UseSet uses);

    std::unordered_map<Address, Live> mLive;
    RetireList<Freed> mFreed;
    AddressMap<RetireList<Freed>::Handle> mFreedByAddress;
    std::size_t mFreedBytes{};
    bool mMayHaveUnfencedPages{};
};

} // namespace tensorhold::detail::pool
