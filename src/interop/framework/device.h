#pragma once

#include "interop/framework/gpuReport.h"
#include "interop/framework/pieceSupply.h"
#include "memory/pool/access.h"
#include "memory/runtime/tagTable.h"

#include <mutex>

namespace tensorhold::detail::framework
{

using Lock = std::unique_lock<std::mutex>;

//! A program may make external streams without end. Those beyond this many share the first stream's arena.
inline constexpr std::size_t kMostStreamArenas = 128;

//! Runs `action` without the lock, and takes the lock again even if `action` throws.
template <typename Action>
auto unlocked(Lock& lock, Action const& action)
{
    auto const relock = [](Lock* released) { released->lock(); };
    lock.unlock();
    std::unique_ptr<Lock, decltype(relock)> const atEnd{&lock, relock};
    return action();
}

//! The sleepable tag that what this thread puts in `target` now sleeps with, or 0. A source's memory cannot sleep.
[[nodiscard]] inline TagId findSleepableTag(PrivatePool const& target) noexcept
{
    auto const tag = currentTagLabel().tag;
    return !target.getSource() && tagOf(tag).isSleepable ? tag : 0;
}

//! What an allocator has on one GPU. Each method needs the allocator's lock, and one that is given it may let go of it.
struct Device
{
    DevicePool& pool;
    NotedStreams notedStreams{};
    PrivatePools privatePools{pool};
    PieceSupply supply{pool};
    std::map<cudaStream_t, ArenaId> streamArenas{};
    GpuStats stats{};
    pool::FrameworkCounts counted{};

    void sample()
    {
        sampleStats(stats, counted, pool, privatePools);
    }

    //! A sleepable tag has an arena of its own, which the pool puts in place of the default one.
    [[nodiscard]] static bool needsStreamsArena(std::size_t size) noexcept
    {
        return pool::classOf(size) == pool::kLARGE && !(gHasSleepableTag && isUnderSleepableTag());
    }

    //! Each stream places its large ordinary allocations in addresses of its own. In shared ones it would spread over
    //! far more idle memory than it needs at once, and all of that would then wait for the whole device.
    [[nodiscard]] ArenaId chooseArena(Allocation const& request)
    {
        if (!needsStreamsArena(request.size))
        {
            return ArenaId::kDEFAULT;
        }
        if (auto const found = streamArenas.find(request.stream.handle); found != streamArenas.end())
        {
            return found->second;
        }
        if (streamArenas.size() == kMostStreamArenas || !pool::canMap(pool))
        {
            return ArenaId::kDEFAULT;
        }
        auto const arena = streamArenas.empty() ? ArenaId::kDEFAULT : pool.createArena();
        return streamArenas[request.stream.handle] = arena;
    }

    //! Adds a piece to `target`, so that it has room for `size` bytes under `tag`, a result of findSleepableTag.
    void grow(Lock& lock, PrivatePool& target, std::size_t size, Stream stream, TagId tag)
    {
        auto const kept = privatePools.keepWhileGrowing(target.getId());
        auto const sizeClass = pool::classOf(size);
        bool const maySplit = !target.isUnsplit;
        if (auto const& source = target.getSource())
        {
            sample();
            auto const segment = unlocked(lock, [&] { return supply.take(*source, size, stream, maySplit); });
            target.addPiece(segment, stream, sizeClass, true);
            return;
        }
        bool const isIsolated = !maySplit || !pool::canMap(pool);
        bool const growsAtTip = sizeClass == pool::kLARGE && !isIsolated;
        auto const arena = growsAtTip ? privatePools.arenaFor(target.getId(), stream.handle, tag) : ArenaId::kDEFAULT;
        auto const tip = growsAtTip ? target.getTip(stream.handle, sizeClass, tag) : PrivatePool::Tip{};
        target.addPiece(
            unlocked(lock, [&] { return supply.take(size, arena, tip); }), stream, sizeClass, isIsolated, tag);
    }

    //! Waits for the queued work that keeps the private pools' freed memory pending.
    void awaitPending(Lock& lock)
    {
        DeviceFences deviceFences;
        Fences fences;
        privatePools.forEach([&](PrivatePool& each) { each.listFences(deviceFences, fences); });
        unlocked(lock, [&] { std::ranges::for_each(fences, &Fence::synchronize); });
        privatePools.forEach([](PrivatePool& each) { each.collect(); });
    }

    struct Released
    {
        std::size_t toPool{};
        std::size_t toSources{};
    };

    //! Gives back the free pieces of the private pools without a user, or just those of `only`. This is done only for a
    //! trim or a shortage, since programs go on reading the outputs of a compiled graph that is gone, which own
    //! nothing.
    Released releaseUnused(Lock& lock, PoolId only = {})
    {
        awaitPending(lock);
        sample();
        Released bytes;
        std::vector<std::pair<std::shared_ptr<SegmentSource>, PrivatePool::FreePiece>> segments;
        DeviceFences deviceFences;
        privatePools.shrinkUnused(
            [&](PrivatePool& each)
            {
                // A graph that has been destroyed may still be running, on any stream. During a capture no fence can be
                // placed behind it, so a source's segments stay.
                auto const& source = each.getSource();
                if ((only != PoolId{} && each.getId() != only) || (source && !deviceFences.of(pool.getDevice())))
                {
                    return;
                }
                for (auto const& piece : each.removeFreePieces())
                {
                    if (source)
                    {
                        segments.emplace_back(source, piece);
                        continue;
                    }
                    supply.giveBack(piece.addresses);
                    bytes.toPool += piece.addresses.size();
                }
            });
        unlocked(lock,
            [&]
            {
                for (auto const& [source, piece] : std::exchange(segments, {}))
                {
                    deviceFences.of(pool.getDevice())->synchronize();
                    supply.giveBack(*source, piece.addresses, piece.stream);
                    bytes.toSources += piece.addresses.size();
                }
            });
        return bytes;
    }
};

} // namespace tensorhold::detail::framework
