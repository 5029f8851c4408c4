#include "interop/framework/privatePool.h"

#include "device/driver.h"

#include <algorithm>

namespace tensorhold::detail::framework
{
namespace
{

bool serves(PrivatePool::Heap const& heap, cudaStream_t stream, pool::SizeClass sizeClass) noexcept
{
    return heap.stream.handle == stream && heap.sizeClass == sizeClass;
}

} // namespace

Range PrivatePool::take(std::size_t size, cudaStream_t stream)
{
    // Among isolated pieces the best fit, since they cannot merge again.
    Range best;
    for (auto& heap : mHeaps)
    {
        if (!serves(heap, stream, pool::classOf(size)))
        {
            continue;
        }
        if (!heap.isIsolated)
        {
            if (auto const address = heap.free.take(size))
            {
                return {address, address + size};
            }
            continue;
        }
        for (auto const range : heap.free.list(size))
        {
            best = best.empty() || range.size() < best.size() ? range : best;
        }
    }
    if (!best.empty())
    {
        best.end = isUnsplit ? best.end : best.begin + size;
        takeExactly(best);
    }
    return best;
}

void PrivatePool::takeExactly(Range block)
{
    heapAt(block.begin).free.cut(block);
}

void PrivatePool::give(Range block)
{
    auto& heap = heapAt(block.begin);
    auto uses = takeUses(toPointer(block.begin), block.size());
    // Only the heap's stream gets the block again, and its work runs in order.
    uses.eraseIf(
        [&heap](Use const& use)
        {
            auto const* const stream = use.end.getUnfencedStream();
            return stream != nullptr && stream->is(heap.stream.handle, heap.stream.device);
        });
    if (uses.empty())
    {
        heap.free.give(block);
        return;
    }
    auto& pending = mPending.emplace_back(Pending{block, std::move(uses)});
    pending.uses.close();
    logFailure([&] { pending.uses.placeFences(); });
}

Fences PrivatePool::listFences(DeviceFences& deviceFences)
{
    Fences fences;
    for (auto& pending : mPending)
    {
        pending.uses.listFences(deviceFences, fences);
    }
    return fences;
}

void PrivatePool::forgetGraphs()
{
    for (auto& pending : mPending)
    {
        pending.uses.eraseIf([](Use const& use) { return use.end.waitsForGraph(); });
    }
}

void PrivatePool::collect()
{
    for (std::size_t index = 0; index < mPending.size();)
    {
        auto& pending = mPending[index];
        pending.uses.placeFences();
        if (pending.uses.isOver())
        {
            heapAt(pending.block.begin).free.give(pending.block);
            std::swap(pending, mPending.back());
            mPending.pop_back();
        }
        else
        {
            ++index;
        }
    }
}

void PrivatePool::addPiece(Range addresses, Stream stream, pool::SizeClass sizeClass, bool isIsolated)
{
    auto const shared = std::ranges::find_if(
        mHeaps, [&](Heap const& heap) { return !heap.isIsolated && serves(heap, stream.handle, sizeClass); });
    auto& heap
        = !isIsolated && shared != mHeaps.end() ? *shared : mHeaps.emplace_back(Heap{stream, sizeClass, isIsolated});
    mPieces.emplace(addresses.begin, Piece{addresses, &heap, mPiecesAdded++});
    heap.free.give(addresses);
    heap.tip = addresses.end;
    ++heap.pieces;
}

std::vector<PrivatePool::Released> PrivatePool::removeFreePieces()
{
    std::vector<Released> released;
    for (auto next = mPieces.begin(); next != mPieces.end();)
    {
        auto const piece = next->second;
        if (!piece.heap->free.contains(piece.addresses))
        {
            ++next;
            continue;
        }
        released.push_back({piece.addresses, piece.heap->stream});
        static_cast<void>(takeUses(toPointer(piece.addresses.begin), piece.addresses.size()));
        piece.heap->free.cut(piece.addresses);
        --piece.heap->pieces;
        next = mPieces.erase(next);
    }
    mHeaps.remove_if([](Heap const& heap) { return heap.pieces == 0; });
    return released;
}

PrivatePool::Tip PrivatePool::getTip(cudaStream_t stream, pool::SizeClass sizeClass) const
{
    for (auto const& heap : mHeaps)
    {
        if (!heap.isIsolated && serves(heap, stream, sizeClass))
        {
            auto const last = heap.free.find(heap.tip - 1);
            return {heap.tip, last.end == heap.tip ? last.size() : 0};
        }
    }
    return {};
}

bool PrivatePool::covers(Range block) const
{
    auto next = mPieces.upper_bound(block.begin);
    if (next == mPieces.begin())
    {
        return false;
    }
    auto const* const heap = std::prev(next)->second.heap;
    auto end = std::prev(next)->second.addresses.end;
    for (; end < block.end && next != mPieces.end() && next->first == end && next->second.heap == heap; ++next)
    {
        end = next->second.addresses.end;
    }
    return end >= block.end;
}

PrivatePool::Heap& PrivatePool::heapAt(Address address) const
{
    return *std::prev(mPieces.upper_bound(address))->second.heap;
}

} // namespace tensorhold::detail::framework
