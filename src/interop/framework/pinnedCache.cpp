#include "tensorhold/detail/interop/framework/pinnedCache.h"

#include "core/fail.h"
#include "core/sizeMath.h"
#include "interop/framework/streams.h"
#include "lifetime/useLog.h"
#include "memory/host/pinnedBlock.h"
#include "memory/runtime/addressMap.h"
#include "memory/runtime/pressure.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/interop/handover.h"
#include "tensorhold/memory/memoryPool.h"

#include <algorithm>
#include <mutex>

namespace tensorhold::detail::framework
{
namespace
{

using Clock = std::chrono::steady_clock;

constexpr std::size_t kLargestSmall = kMiB;
constexpr std::size_t kSmallChunk = 2 * kMiB;

//! A program whose sizes keep rising never reuses its old chunks. So the idle ones are unpinned once all chunks come to
//! this much more than twice the peak use.
constexpr std::size_t kSlack = 64 * kMiB;

//! Shared with the chunks' source, which a graph can keep alive beyond the allocator.
struct Ledger
{
    std::mutex mutex;
    HostStats stats;

    void note(HostStats::Calls& calls, Clock::time_point start, std::int64_t bytes)
    {
        auto const time = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start);
        std::scoped_lock const guard{mutex};
        ++calls.count;
        calls.total += time;
        calls.least = calls.least.count() == 0 ? time : std::min(calls.least, time);
        calls.most = std::max(calls.most, time);
        stats.chunks.change(bytes > 0 ? 1 : -1);
        stats.chunkBytes.change(bytes);
    }
};

class ChunkPool : public MemoryPoolCore
{
public:
    ChunkPool(std::size_t chunkSize, std::shared_ptr<Ledger> const& ledger)
        : MemoryPoolCore{chunkSize,
            {MemoryType::kPINNED,
                [ledger](std::size_t bytes)
                {
                    auto const start = Clock::now();
                    auto* const chunk = pinBlock(bytes, OnFork::kSHARED);
                    ledger->note(ledger->stats.pinning, start, static_cast<std::int64_t>(bytes));
                    return chunk;
                },
                [ledger](void* chunk, std::size_t bytes)
                {
                    auto const start = Clock::now();
                    unpinBlock(chunk);
                    ledger->note(ledger->stats.unpinning, start, -static_cast<std::int64_t>(bytes));
                },
                /*isThreadSafe=*/true, /*keepsChunkSize=*/true}}
    {
    }

    [[nodiscard]] void* take(std::size_t bytes)
    {
        void* block{};
        // Whole pages keep large blocks aligned for direct I/O.
        allocateImpl(
            &block, bytes > kLargestSmall && bytes <= pool::kLargestBlock ? roundUp(bytes, hostPageSize()) : bytes);
        return block;
    }

    using MemoryPoolCore::deallocateImpl;
};

} // namespace

struct PinnedCache::State
{
    [[nodiscard]] ChunkPool& poolFor(std::size_t bytes) noexcept
    {
        return bytes <= kLargestSmall ? small : large;
    }

    //! Any thread that pins memory may call this, even one that is growing these pools.
    void trim()
    {
        small.trim();
        large.trim();
        std::scoped_lock const guard{mutex, ledger->mutex};
        peakUse = ledger->stats.blockBytes.current;
    }

    std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>();
    std::mutex mutex; //!< Guards the three below. Taken before the ledger's.
    Streams streams;
    AddressMap<std::vector<StreamRef>> liveBlocks; //!< With the lasting streams that use each.
    std::int64_t peakUse{};                        //!< Since the last trim.
    ChunkPool small{kSmallChunk, ledger};
    ChunkPool large{0, ledger};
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

void* PinnedCache::allocate(std::size_t bytes)
{
    refuseIfInherited("pinning memory");
    auto& state = *mState;
    auto const chunksBefore = getStats().chunks.added;
    auto* const block = state.poolFor(bytes).take(bytes);

    bool isBloated = false;
    {
        std::scoped_lock const guard{state.mutex, state.ledger->mutex};
        auto& stats = state.ledger->stats;
        state.liveBlocks.insert({toAddress(block), toAddress(block) + bytes}, {});
        stats.blocks.change(1);
        stats.blockBytes.change(static_cast<std::int64_t>(bytes));
        state.peakUse = std::max(state.peakUse, stats.blockBytes.current);
        isBloated = stats.chunks.added != chunksBefore
            && stats.chunkBytes.current > 2 * state.peakUse + static_cast<std::int64_t>(kSlack);
    }
    if (isBloated)
    {
        logFailure([&] { state.large.trim(); });
    }
    return block;
}

void PinnedCache::free(void* block)
{
    if (isDriverInherited())
    {
        return;
    }
    auto& state = *mState;
    std::unique_lock guard{state.mutex};
    auto const entry = state.liveBlocks.extract(toAddress(block));
    guard.unlock();
    if (!entry)
    {
        fail("free: no live pinned block is at {}; it was freed already, or allocated elsewhere", block);
    }
    auto const bytes = entry->range.size();
    {
        std::scoped_lock const ledgerGuard{state.ledger->mutex};
        state.ledger->stats.blocks.change(-1);
        state.ledger->stats.blockBytes.change(-static_cast<std::int64_t>(bytes));
    }
    for (auto const stream : entry->value)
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
    state.poolFor(bytes).deallocateImpl(block, bytes);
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
    else if (std::ranges::none_of(entry->value, isSame))
    {
        entry->value.push_back(ref);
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

} // namespace tensorhold::detail::framework
