#include "tensorhold/detail/interop/framework/pinnedCache.h"

#include "interop/framework/pinnedPools.h"
#include "interop/framework/streams.h"
#include "lifetime/useLog.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/interop/handover.h"

#include <algorithm>
#include <set>

namespace tensorhold::detail::framework
{
namespace
{

//! A program whose sizes keep rising never reuses its old chunks. So a pool's idle ones are unpinned once all its
//! chunks come to this much more than twice its peak use.
constexpr std::size_t kSlack = 64 * kMiB;

} // namespace

struct PinnedCache::State
{
    struct Block
    {
        PinnedPools::PoolPtr pool;
        std::shared_ptr<void> context;
        std::vector<StreamRef> streams{}; //!< The lasting ones that use it.
    };

    //! Any thread that pins memory may call this, even one that is growing a pool.
    void trim()
    {
        std::unique_lock guard{mutex};
        auto const all = pools.list();
        guard.unlock();
        for (auto const& each : all)
        {
            trim(*each);
        }
    }

    void trim(PinnedPools::Pool& target)
    {
        target.chunks.trim();
        std::scoped_lock const guard{mutex};
        target.peakBytes = target.liveBytes;
        pools.dropEmpty();
    }

    //! Lets go of the lock. A pool's destructor leads here, so a failure is only logged.
    void trimIfUnused(PinnedPools::Pool& target, std::unique_lock<std::mutex> guard)
    {
        bool const isUnused = target.isUnused();
        guard.unlock();
        if (isUnused)
        {
            logFailure([&] { trim(target); });
        }
    }

    //! For a thread that is ending, and so must not call the driver. The chunks stay until the next trim.
    void endAllRoutes()
    {
        if (!isDriverInherited())
        {
            std::scoped_lock const guard{mutex};
            while (pools.endRoute())
            {
            }
        }
    }

    std::shared_ptr<PinnedLedger> ledger = std::make_shared<PinnedLedger>();
    std::mutex mutex; //!< Guards the three below. Taken before the ledger's, and never held while chunks are pinned.
    Streams streams;
    PinnedPools pools{ledger};
    AddressMap<Block> liveBlocks;
};

PinnedCache::PinnedCache()
    : mState{std::make_shared<State>()}
{
    Pressure::add(Pressure::Stage::kCACHES,
        [weak = std::weak_ptr{mState}](Shortage const& shortage)
        {
            auto const state = shortage.memory == MemoryType::kPINNED ? weak.lock() : nullptr;
            if (state)
            {
                state->trim();
            }
            return state != nullptr;
        });
}

PinnedCache::~PinnedCache() = default;

Allocation PinnedCache::allocate(std::size_t bytes, std::shared_ptr<void> context)
{
    refuseIfInherited("pinning memory");
    auto& state = *mState;
    std::unique_lock guard{state.mutex};
    auto const target = state.pools.findRouted();
    guard.unlock();
    auto const reservedBefore = target->chunks.getReservedSize();
    auto* const block = target->chunks.take(bytes);
    auto const reserved = target->chunks.getReservedSize();

    guard.lock();
    state.liveBlocks.insert({toAddress(block), toAddress(block) + bytes}, {target, context});
    target->liveBytes += bytes;
    target->peakBytes = std::max(target->peakBytes, target->liveBytes);
    bool const isBloated = reserved > reservedBefore && reserved > 2 * target->peakBytes + kSlack;
    guard.unlock();
    state.ledger->countBlock(static_cast<std::int64_t>(bytes));
    if (isBloated)
    {
        logFailure([&] { target->chunks.trimLarge(); });
    }
    return {block, bytes, bytes, {}, target->id, std::move(context)};
}

Allocation PinnedCache::free(void* block)
{
    if (isDriverInherited())
    {
        return {};
    }
    auto& state = *mState;
    std::unique_lock guard{state.mutex};
    auto entry = state.liveBlocks.extract(toAddress(block));
    if (!entry)
    {
        fail("free: no live pinned block is at {}; it was freed already, or allocated elsewhere", block);
    }
    auto const bytes = entry->range.size();
    auto& owner = *entry->value.pool;
    owner.liveBytes -= bytes;
    guard.unlock();
    state.ledger->countBlock(-static_cast<std::int64_t>(bytes));
    for (auto const stream : entry->value.streams)
    {
        auto& target = Streams::stateOf(stream);
        Use use{Milestone::ofStream(target.shared_from_this(), target.getEpoch()), Timeline::Key::of(target)};
        // The event is recorded now, so that it does not land behind later work.
        logFailure(
            [&]
            {
                if (!isDriverClosed())
                {
                    use.end.place();
                }
            });
        logUse(block, use);
    }
    owner.chunks.give(block, bytes);
    return {block, bytes, bytes, {}, owner.id, std::move(entry->value.context)};
}

bool PinnedCache::recordStream(void const* address, Stream stream)
{
    refuseIfInherited("record_event");
    auto& state = *mState;
    std::scoped_lock const guard{state.mutex};
    auto* const entry = state.liveBlocks.find(toAddress(address));
    if (entry == nullptr)
    {
        return false;
    }
    auto const ref = state.streams.of(stream);
    Timeline const timeline{ref, stream.device};
    auto const isSame
        = [ref](StreamRef other) { return other.get() == ref.get() && other.getDevice() == ref.getDevice(); };
    if (!timeline.is(Timeline::Kind::kKNOWN))
    {
        logUse(toPointer(entry->range.begin), {timeline.mark(), timeline.getKey()});
    }
    else if (std::ranges::none_of(entry->value.streams, isSame))
    {
        entry->value.streams.push_back(ref);
    }
    return true;
}

void PinnedCache::keepForCapture(void const* block, Stream stream)
{
    if (isCapturing(stream.handle))
    {
        recordStream(block, stream);
    }
}

void PinnedCache::createPool(PoolId pool)
{
    refuseIfInherited("createPool");
    std::unique_lock guard{mState->mutex};
    mState->pools.create(pool);
    auto const all = mState->pools.list();
    guard.unlock();
    // Blocks that outlived their pool may have been freed since, and nothing can use its chunks again.
    for (auto const& each : all)
    {
        mState->trimIfUnused(*each, std::unique_lock{mState->mutex});
    }
}

bool PinnedCache::hasPool(PoolId pool) const
{
    refuseIfInherited("hasPool");
    std::scoped_lock const guard{mState->mutex};
    return mState->pools.find(pool) != nullptr;
}

bool PinnedCache::retainPool(PoolId pool)
{
    refuseIfInherited("retainPool");
    std::scoped_lock const guard{mState->mutex};
    auto const found = mState->pools.find(pool);
    if (!found || found->users == 0)
    {
        return false;
    }
    ++found->users;
    return true;
}

void PinnedCache::releasePool(PoolId pool)
{
    // A pool's destructor calls this, also in a forked child.
    if (isDriverInherited())
    {
        return;
    }
    std::unique_lock guard{mState->mutex};
    if (auto const found = mState->pools.find(pool))
    {
        if (found->users == 0)
        {
            fail("releasePool: the pinned pool ({}, {}) has no user left", pool.first, pool.second);
        }
        --found->users;
        mState->trimIfUnused(*found, std::move(guard));
    }
}

int PinnedCache::getUserCount(PoolId pool) const
{
    refuseIfInherited("use_count");
    std::scoped_lock const guard{mState->mutex};
    auto const found = mState->pools.find(pool);
    return found ? found->users + found->routes : 0;
}

void PinnedCache::beginRoute(PoolId pool)
{
    struct EndRoutesWithThread
    {
        std::set<std::weak_ptr<State>, std::owner_less<>> caches;

        ~EndRoutesWithThread()
        {
            for (auto const& each : caches)
            {
                if (auto const state = each.lock())
                {
                    state->endAllRoutes();
                }
            }
        }
    };

    refuseIfInherited("beginRoute");
    thread_local EndRoutesWithThread atExit;
    atExit.caches.insert(mState);
    std::scoped_lock const guard{mState->mutex};
    mState->pools.beginRoute(pool);
}

void PinnedCache::endRoute(PoolId pool)
{
    // A child that was forked within the route leaves it too.
    if (isDriverInherited())
    {
        return;
    }
    std::unique_lock guard{mState->mutex};
    if (pool == PoolId{} || mState->pools.findRouted()->id != pool)
    {
        fail("endRoute: this thread's latest route does not lead to the pinned pool ({}, {})", pool.first, pool.second);
    }
    auto const target = mState->pools.endRoute();
    mState->trimIfUnused(*target, std::move(guard));
}

void PinnedCache::trim()
{
    refuseIfInherited("unpinning memory");
    releaseKept(true);
    mState->trim();
}

HostStats PinnedCache::getStats() const
{
    refuseIfInherited("host_memory_stats");
    std::scoped_lock const guard{mState->ledger->mutex};
    return mState->ledger->stats;
}

void PinnedCache::resetPeaks()
{
    std::scoped_lock const guard{mState->ledger->mutex};
    auto& stats = mState->ledger->stats;
    for (auto* const gauge : {&stats.blocks, &stats.blockBytes, &stats.chunks, &stats.chunkBytes})
    {
        gauge->resetPeak();
    }
    for (auto* const calls : {&stats.pinning, &stats.unpinning})
    {
        calls->least = calls->most = {};
    }
}

void PinnedCache::resetTotals()
{
    std::scoped_lock const guard{mState->ledger->mutex};
    auto& stats = mState->ledger->stats;
    for (auto* const gauge : {&stats.blocks, &stats.blockBytes, &stats.chunks, &stats.chunkBytes})
    {
        gauge->resetTotals();
    }
    for (auto* const calls : {&stats.pinning, &stats.unpinning})
    {
        calls->count = 0;
        calls->total = {};
    }
}

std::vector<Segment> PinnedCache::listSegments() const
{
    refuseIfInherited("memory_snapshot");
    std::vector<Segment> segments;
    std::scoped_lock const guard{mState->mutex, mState->ledger->mutex};
    mState->ledger->chunks.forEach(
        [&](auto const& chunk)
        {
            auto& parts
                = segments.emplace_back(Segment{chunk.range.begin, chunk.range.size(), -1, {}, chunk.value}).parts;
            for (auto rest = chunk.range; !rest.empty(); rest.begin += parts.back().size)
            {
                auto const* const live = mState->liveBlocks.findOverlap(rest);
                if (live != nullptr && live->range.begin == rest.begin)
                {
                    parts.push_back(
                        {Segment::State::kLIVE, live->range.size(), live->range.size(), live->value.context});
                }
                else
                {
                    parts.push_back(
                        {Segment::State::kFREE, (live != nullptr ? live->range.begin : rest.end) - rest.begin});
                }
            }
        });
    return segments;
}

} // namespace tensorhold::detail::framework
