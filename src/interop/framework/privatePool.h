#pragma once

#include "core/rangeAllocator.h"
#include "lifetime/useLog.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/interop/framework/gpuAllocator.h"

#include <list>
#include <map>

namespace tensorhold::detail::framework
{

//! Places blocks in pieces of memory that it is given, and never moves a page. Not thread-safe.
//!
//! Free memory stays with the stream and size class that it was taken for. Pieces that touch merge, unless they are
//! `isolated`, so a heap that grows at its tip serves rising sizes as tightly as falling ones.
class PrivatePool
{
public:
    struct Heap
    {
        Stream stream;
        pool::SizeClass sizeClass{};
        bool isIsolated{};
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

    struct Pending
    {
        Range block;
        UseSet uses;
    };

    //! What the pool has at the end of a heap that can grow.
    struct Tip
    {
        Address end{};
        std::size_t freeBytes{};
    };

    struct Released
    {
        Range addresses;
        Stream stream;
    };

    //! Empty if nothing fits. Larger than `size` only if `isUnsplit`.
    [[nodiscard]] Range take(std::size_t size, cudaStream_t stream);
    //! Takes a block that is free.
    void takeExactly(Range block);
    //! The block is pending until the uses that were logged for it are over.
    void give(Range block);

    //! Frees the pending blocks whose uses are over.
    void collect();
    [[nodiscard]] Fences listFences(DeviceFences& deviceFences);
    //! Stops the pending blocks from waiting for graphs.
    void forgetGraphs();

    void addPiece(Range addresses, Stream stream, pool::SizeClass sizeClass, bool isIsolated);
    //! Removes the pieces that are wholly free.
    [[nodiscard]] std::vector<Released> removeFreePieces();

    [[nodiscard]] Tip getTip(cudaStream_t stream, pool::SizeClass sizeClass) const;
    //! True if pieces cover all of `block`.
    [[nodiscard]] bool covers(Range block) const;

    [[nodiscard]] bool isFree(Range block) const
    {
        return covers(block) && heapAt(block.begin).free.contains(block);
    }

    [[nodiscard]] std::map<Address, Piece> const& getPieces() const noexcept
    {
        return mPieces;
    }

    [[nodiscard]] std::vector<Pending> const& getPending() const noexcept
    {
        return mPending;
    }

    PoolId id;
    std::shared_ptr<SegmentSource> source;
    //! Where each stream's large pieces come from, so that they follow each other.
    std::map<cudaStream_t, ArenaId> arenas;
    int users{};
    int growers{}; //!< Threads that are fetching a piece.
    bool isLending{};
    bool isUnsplit{};

private:
    [[nodiscard]] Heap& heapAt(Address address) const;

    std::list<Heap> mHeaps;
    std::map<Address, Piece> mPieces;
    std::vector<Pending> mPending;
    int mPiecesAdded{};
};

} // namespace tensorhold::detail::framework
