#pragma once

#include "core/rangeAllocator.h"
#include "lifetime/retireList.h"
#include "lifetime/useLog.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/detail/interop/framework/gpuAllocator.h"
#include "tensorhold/memory/tags.h"

#include <list>
#include <map>

namespace tensorhold::detail::framework
{

//! Places allocations in pieces of memory that it is given, and never moves a page. Not thread-safe.
//!
//! Free memory stays in the heap of the stream, size class and sleepable tag that it was taken for. So graphs of
//! several tags can share a pool, as those of torch.compile do, and each runs while the others sleep. Pieces that touch
//! merge, unless they are isolated, so a heap that grows at its end (its tip) serves rising sizes as tightly as falling
//! ones.
//!
//! Invariant: free and pending memory do not overlap, and lie in the pool's pieces.
class PrivatePool
{
public:
    struct Heap
    {
        Stream stream;
        pool::SizeClass sizeClass{};
        bool isIsolated{};
        TagId tag{}; //!< The one with which its pieces sleep, or 0.
        RangeAllocator free{};
        Address tip{}; //!< The end of the latest piece.
        std::size_t pieces{};
    };

    struct Piece
    {
        Range addresses;
        Heap* heap{};
        int serial{};
    };

    //! What the pool has at the end of a heap that can grow.
    struct Tip
    {
        Address end{};
        std::size_t freeBytes{};
    };

    struct FreePiece
    {
        Range addresses;
        Stream stream;
    };

    //! Without a `source`, the pieces come from the device's pool.
    PrivatePool(PoolId id, std::shared_ptr<SegmentSource> source) noexcept
        : mId{std::move(id)}
        , mSource{std::move(source)}
    {
    }

    //! Empty if nothing fits. Larger than `size` only if `isUnsplit`.
    [[nodiscard]] Range take(std::size_t size, cudaStream_t stream, TagId tag = 0);
    //! Takes a range that is free.
    void takeExactly(Range range);
    //! The range is pending until the uses that were logged for it are over.
    void give(Range range);

    //! Frees the pending ranges whose uses are over.
    void collect();
    //! Adds to `fences` those that the pending ranges wait for.
    void listFences(DeviceFences& deviceFences, Fences& fences);
    //! Stops the pending ranges from waiting for graphs.
    void forgetGraphs();

    void addPiece(Range addresses, Stream stream, pool::SizeClass sizeClass, bool isIsolated, TagId tag = 0);
    //! Removes the pieces that are wholly free.
    [[nodiscard]] std::vector<FreePiece> removeFreePieces();

    [[nodiscard]] Tip getTip(cudaStream_t stream, pool::SizeClass sizeClass, TagId tag = 0) const;
    //! True if pieces cover all of `range`.
    [[nodiscard]] bool covers(Range range) const;

    //! A piece contains `address`.
    [[nodiscard]] Heap& heapAt(Address address) const;

    [[nodiscard]] bool isFree(Range range) const
    {
        return covers(range) && heapAt(range.begin).free.contains(range);
    }

    [[nodiscard]] std::map<Address, Piece> const& getPieces() const noexcept
    {
        return mPieces;
    }

    [[nodiscard]] std::vector<Range> listPending() const;

    [[nodiscard]] PoolId getId() const noexcept
    {
        return mId;
    }

    [[nodiscard]] std::shared_ptr<SegmentSource> const& getSource() const noexcept
    {
        return mSource;
    }

    void validate() const;

    bool isLending{}; //!< Ordinary requests may use its free memory as a last resort.
    bool isUnsplit{}; //!< Each allocation gets a piece of its own.
    TagId homeTag{};  //!< The sleepable tag under which the user made it, or 0.

private:
    PoolId mId;
    std::shared_ptr<SegmentSource> mSource;
    std::list<Heap> mHeaps;
    std::map<Address, Piece> mPieces;
    RetireList<Range> mPending;
    int mPiecesAdded{};
};

} // namespace tensorhold::detail::framework
