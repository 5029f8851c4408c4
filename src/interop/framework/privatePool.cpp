#include "interop/framework/privatePool.h"

#include <algorithm>

namespace tensorhold::detail::framework
{
namespace
{

bool serves(PrivatePool::Heap const& heap, cudaStream_t stream, pool::SizeClass sizeClass, TagId tag) noexcept
{
    return heap.stream.handle == stream && heap.sizeClass == sizeClass && heap.tag == tag;
}

} // namespace

Range PrivatePool::take(std::size_t size, cudaStream_t stream, TagId tag)
{
    // Isolated pieces never merge, so among them the best fit wins.
    Range best;
    for (auto& heap : mHeaps)
    {
        if (!serves(heap, stream, pool::classOf(size), tag))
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

void PrivatePool::takeExactly(Range range)
{
    heapAt(range.begin).free.cut(range);
}

void PrivatePool::give(Range range)
{
    auto& heap = heapAt(range.begin);
    auto uses = takeUses(toPointer(range.begin), range.size());
    // Only the heap's stream gets the memory again, and its work runs in order.
    uses.eraseIf(
        [&heap](Use const& use)
        {
            auto const* const stream = use.end.getUnfencedStream();
            return stream != nullptr && stream->is(heap.stream.handle, heap.stream.device);
        });
    if (uses.empty())
    {
        heap.free.give(range);
        return;
    }
    auto& pending = *mPending.add(range, std::move(uses));
    logFailure([&] { pending.uses.placeFences(); });
}

void PrivatePool::listFences(DeviceFences& deviceFences, Fences& fences)
{
    std::ranges::copy(mPending.listFences(deviceFences), std::back_inserter(fences));
}

void PrivatePool::forgetGraphs()
{
    auto entries = mPending.takeIf([](auto const& entry) { return entry.uses.waitsForGraph(); });
    for (auto& entry : entries)
    {
        entry.uses.eraseIf([](Use const& use) { return use.end.waitsForGraph(); });
    }
    mPending.putBack(std::move(entries));
}

void PrivatePool::collect()
{
    if (mPending.empty())
    {
        return;
    }
    mPending.forEachWaiting([](auto& entry) { entry.uses.placeFences(); });
    DeviceFences deviceFences;
    for (auto const& entry : mPending.takeFinished(deviceFences))
    {
        heapAt(entry.item.begin).free.give(entry.item);
    }
}

std::vector<Range> PrivatePool::listPending() const
{
    std::vector<Range> ranges;
    mPending.forEach([&ranges](auto const& entry) { ranges.push_back(entry.item); });
    return ranges;
}

void PrivatePool::addPiece(Range addresses, Stream stream, pool::SizeClass sizeClass, bool isIsolated, TagId tag)
{
    auto const shared = std::ranges::find_if(
        mHeaps, [&](Heap const& heap) { return !heap.isIsolated && serves(heap, stream.handle, sizeClass, tag); });
    auto& heap = !isIsolated && shared != mHeaps.end() ? *shared
                                                       : mHeaps.emplace_back(Heap{stream, sizeClass, isIsolated, tag});
    mPieces.emplace(addresses.begin, Piece{addresses, &heap, mPiecesAdded++});
    heap.free.give(addresses);
    heap.tip = addresses.end;
    ++heap.pieces;
}

std::vector<PrivatePool::FreePiece> PrivatePool::removeFreePieces()
{
    std::vector<FreePiece> released;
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

PrivatePool::Tip PrivatePool::getTip(cudaStream_t stream, pool::SizeClass sizeClass, TagId tag) const
{
    for (auto const& heap : mHeaps)
    {
        if (!heap.isIsolated && serves(heap, stream, sizeClass, tag))
        {
            auto const last = heap.free.find(heap.tip - 1);
            return {heap.tip, last.end == heap.tip ? last.size() : 0};
        }
    }
    return {};
}

bool PrivatePool::covers(Range range) const
{
    auto next = mPieces.upper_bound(range.begin);
    if (next == mPieces.begin())
    {
        return false;
    }
    auto const* const heap = std::prev(next)->second.heap;
    auto end = std::prev(next)->second.addresses.end;
    for (; end < range.end && next != mPieces.end() && next->first == end && next->second.heap == heap; ++next)
    {
        end = next->second.addresses.end;
    }
    return end >= range.end;
}

void PrivatePool::validate() const
{
    mPending.validate();
    auto ranges = listPending();
    for (auto const& heap : mHeaps)
    {
        heap.free.validate();
        std::ranges::copy(heap.free.list(), std::back_inserter(ranges));
    }
    require(std::ranges::all_of(ranges, [this](Range range) { return covers(range); }),
        "a private pool's free and pending memory lie in its pieces");
    requireDisjoint(std::move(ranges), "a private pool's free and pending memory do not overlap");
}

PrivatePool::Heap& PrivatePool::heapAt(Address address) const
{
    return *std::prev(mPieces.upper_bound(address))->second.heap;
}

} // namespace tensorhold::detail::framework
