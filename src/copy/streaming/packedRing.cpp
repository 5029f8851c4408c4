#include "copy/streaming/packedRing.h"

#include "copy/gpu/launch.h"
#include "core/sizeMath.h"

#include <algorithm>

namespace tensorhold::streaming
{
namespace
{

//! Larger batches need fewer events, but leave more of the ring's end unused.
constexpr std::size_t kBatchesInRing = 4;

std::size_t countRingBytes(SavedPiece const& piece) noexcept
{
    return roundUp(piece.getBytes().size(), kPinnedAlignment);
}

} // namespace

std::size_t PackedRing::deliver(
    std::span<SavedPieces const* const> groups, std::span<std::byte> memory, StreamScope const& scope)
{
    if (mNext == 0 && scope.isCapturing())
    {
        // This draws the link's stream into the capture. Its later transfers depend only on room in the ring, so a
        // replay runs them ahead of their use.
        OrderPoint start;
        start.moveTo(scope.get());
        mLink.queue([&start](CUstream link) { start.holdBack(link); });
    }
    std::vector<Batch> batches;
    addBatches(*groups.front(), memory.size() / kBatchesInRing, batches);
    auto const ownCount = batches.size();
    for (auto const* const group : groups.subspan(1))
    {
        addBatches(*group, memory.size() / kBatchesInRing, batches);
    }
    dropWrongGuesses(batches);

    Range const ring{toAddress(memory.data()), toAddress(memory.data()) + memory.size()};
    std::size_t sentBytes = 0;
    for (std::size_t unpacked = 0, sent = mWaiting.size();; ++unpacked)
    {
        for (; sent < batches.size() && trySend(batches[sent], ring); ++sent)
        {
            sentBytes += batches[sent].bytes;
        }
        if (unpacked == ownCount)
        {
            return sentBytes;
        }
        unpackNext(scope);
    }
}

void PackedRing::addBatches(SavedPieces const& group, std::size_t mostBytes, std::vector<Batch>& batches)
{
    for (auto piece = group.byEnd.begin(); piece != group.byEnd.end();)
    {
        auto const bytes = countRingBytes(piece->second);
        if (piece == group.byEnd.begin() || batches.back().bytes + bytes > mostBytes)
        {
            batches.push_back({piece, piece});
        }
        batches.back().end = ++piece;
        batches.back().bytes += bytes;
    }
}

void PackedRing::dropWrongGuesses(std::span<Batch const> batches)
{
    auto next = std::ranges::find_if(mWaiting, [&](Entry const& entry) { return entry.batch.isSameAs(batches[0]); });
    mPassed.splice(mPassed.end(), mWaiting, mWaiting.begin(), next);
    for (; next != mWaiting.end() && !batches.empty() && next->batch.isSameAs(batches[0]); ++next)
    {
        batches = batches.subspan(1);
    }
    mPassed.splice(mPassed.end(), mWaiting, next, mWaiting.end());
}

bool PackedRing::trySend(Batch const& batch, Range ring)
{
    auto const begin = mNext != 0 && mNext + batch.bytes <= ring.end ? mNext : ring.begin;
    Range const place{begin, begin + batch.bytes};
    if (std::ranges::any_of(mWaiting, [place](Entry const& entry) { return entry.place.overlaps(place); }))
    {
        return false;
    }
    for (auto next = mPassed.begin(); next != mPassed.end();)
    {
        if (auto const entry = next++; entry->place.overlaps(place))
        {
            mLink.queue([entry](CUstream link) { entry->done.holdBack(link); });
            mSpare.splice(mSpare.end(), mPassed, entry);
        }
    }
    if (mSpare.empty())
    {
        mSpare.emplace_back();
    }
    auto& entry = mSpare.front();
    entry.batch = batch;
    entry.place = place;
    mNext = begin;
    for (auto piece = batch.begin; piece != batch.end; ++piece)
    {
        auto const saved = piece->second.getBytes();
        mLink.copy(saved.data(), toPointer(mNext), saved.size());
        mNext += countRingBytes(piece->second);
    }
    mLink.queue([&entry](CUstream link) { entry.done.moveTo(link); });
    mWaiting.splice(mWaiting.end(), mSpare, mSpare.begin());
    return true;
}

void PackedRing::unpackNext(StreamScope const& scope)
{
    auto& entry = mWaiting.front();
    entry.done.holdBack(scope.get());
    auto source = entry.place.begin;
    for (auto next = entry.batch.begin; next != entry.batch.end; ++next)
    {
        auto const& piece = next->second;
        if (piece.isPacked)
        {
            auto const bytes = static_cast<std::uint32_t>(piece.range.size());
            kernels::UnpackArguments const arguments{static_cast<std::byte const*>(toPointer(source)),
                static_cast<std::uint32_t>(piece.getBytes().size()),
                static_cast<std::byte*>(toPointer(piece.range.begin)), bytes, 0, bytes};
            launch(arguments, arguments.countBlocks(), Reach::kDEVICE, scope);
        }
        else
        {
            check(driver().memcpyAsync(piece.range.begin, source, piece.range.size(), scope.get()), "cuMemcpyAsync");
        }
        source += countRingBytes(piece);
    }
    entry.done.moveTo(scope.get());
    mPassed.splice(mPassed.end(), mWaiting, mWaiting.begin());
}

void PackedRing::drain()
{
    mPassed.splice(mPassed.end(), mWaiting);
    mLink.finish();
    std::ranges::for_each(mPassed, [](Entry& entry) { entry.done.await(); });
    mSpare.splice(mSpare.end(), mPassed);
    mNext = 0;
}

} // namespace tensorhold::streaming
