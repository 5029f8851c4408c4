// PyTorch's pinned memory.

#include "history.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/log.h"
#include "tensorhold/detail/interop/framework/pinnedCache.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/headeronly/version.h>

namespace tensorhold::shim
{
namespace
{

//! The device that PyTorch's history gives to pinned memory.
constexpr int kHost = -1;

framework::Allocation onHost(framework::Allocation allocation) noexcept
{
    allocation.stream.device = kHost;
    return allocation;
}

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
//! PyTorch's pinned segments are not split, so each part of a chunk is shown as one.
template <typename Info>
void appendParts(framework::Segment const& chunk, std::vector<Info>& segments)
{
    auto address = chunk.address;
    for (auto const& part : chunk.parts)
    {
        auto& info = segments.emplace_back();
        info.address = std::exchange(address, address + part.size);
        info.size = part.size;
        info.allocated = info.active = part.state == framework::Segment::State::kLIVE;
        info.owner_private_pool_id = chunk.pool;
        info.context_when_allocated = std::static_pointer_cast<c10::GatheredContext>(part.context);
        if constexpr (requires { info.requested_size; })
        {
            info.requested_size = part.requested;
        }
    }
}
#endif

c10::CachingAllocator::DurationStat toDuration(framework::HostStats::Calls const& calls) noexcept
{
    return {calls.total.count(), calls.most.count(), calls.least.count(), calls.count};
}

class Pinned final : public at::HostAllocator
{
public:
    static Pinned& instance()
    {
        static auto& allocator = *new Pinned;
        return allocator;
    }

    c10::DataPtr allocate(std::size_t bytes) override
    {
        auto* const block = bytes != 0 ? pin(bytes) : nullptr;
        c10::DataPtr data{block, block, &freeBlock, c10::kCPU};
        if (block != nullptr && mCaptures > 0)
        {
            mHost.keepForCapture(block, currentStream(c10::cuda::current_device()));
        }
        return data;
    }

    [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override
    {
        return &freeBlock;
    }

    void copy_data(void* to, void const* from, std::size_t bytes) const override
    {
        default_copy_data(to, from, bytes);
    }

    bool record_event(void* address, void* /*context*/, c10::Stream stream) override
    {
        return mHost.recordStream(address, toStream(c10::cuda::CUDAStream{stream}));
    }

    void empty_cache() override
    {
        mHost.trim();
    }

    at::HostStats get_stats() override
    {
        auto const ours = mHost.getStats();
        at::HostStats stats;
        stats.active_requests = toStat(ours.blocks);
        stats.active_bytes = toStat(ours.blockBytes);
        stats.allocations = toStat(ours.chunks);
        stats.allocated_bytes = toStat(ours.chunkBytes);
        stats.host_alloc_time = toDuration(ours.pinning);
        stats.host_free_time = toDuration(ours.unpinning);
        stats.num_host_alloc = ours.pinning.count;
        stats.num_host_free = ours.unpinning.count;
        return stats;
    }

    void reset_accumulated_stats() override
    {
        mHost.resetTotals();
    }

    void reset_peak_stats() override
    {
        mHost.resetPeaks();
    }

    void begin_allocate_to_pool(c10::MempoolId_t pool, std::function<bool(c10::Stream)> /*filter*/) override
    {
        TORCH_CHECK(!mHost.hasPool(pool), "a HostMemPool cannot be a graph's pool: use a MemPool");
        ++mCaptures;
    }

    void end_allocate_to_pool(c10::MempoolId_t /*pool*/) override
    {
        --mCaptures;
    }

    //! A graph's own pool is unknown to the cache: what a capture allocated or copied lasts as long as the graph
    //! itself.
    void release_pool(c10::MempoolId_t pool) override
    {
        mHost.releasePool(pool);
    }

    // NOLINTBEGIN(modernize-use-override, readability-identifier-naming)

    // From 2.14: the history and the snapshot.

    void record_history(bool isEnabled, caching::CreateContextFn gather, std::size_t mostEntries,
        caching::RecordContext when, bool clear)
    {
        mHistory.configure(isEnabled, gather, mostEntries, when, clear, {});
    }

    [[nodiscard]] bool is_history_enabled() const
    {
        return mHistory.isEnabled();
    }

    std::vector<caching::TraceEntry> get_traces()
    {
        return mHistory.listEvents(kHost);
    }

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
    std::vector<at::HostSegmentInfo> get_segments()
    {
        std::vector<at::HostSegmentInfo> segments;
        for (auto const& chunk : mHost.listSegments())
        {
            appendParts(chunk, segments);
        }
        auto const paused = mHistory.pause();
        for (auto const& [address, each] : mRegistered)
        {
            appendParts({.address = reinterpret_cast<std::uintptr_t>(address),
                            .parts = {{framework::Segment::State::kLIVE, each.size, each.size, each.context}}},
                segments);
        }
        return segments;
    }
#endif

    void record_external_register(void* address, std::size_t bytes)
    {
        if (mHistory.isEnabled())
        {
            auto const context = mHistory.gather(caching::RecordContext::STATE);
            auto const paused = mHistory.pause();
            auto const& range = mRegistered[address] = onHost({address, bytes, bytes, {}, {}, context});
            mHistory.record(History::Action::SEGMENT_ALLOC, range);
            mHistory.record(History::Action::ALLOC, range, context);
        }
    }

    void record_external_unregister(void* address)
    {
        auto const context = mHistory.gather(caching::RecordContext::ALL);
        auto const paused = mHistory.pause();
        if (auto const range = mRegistered.extract(address))
        {
            mHistory.recordFree(range.mapped(), context);
            mHistory.record(History::Action::SEGMENT_FREE, range.mapped());
        }
    }

    // From 2.16: HostMemPool.

    void create_pool(c10::MempoolId_t pool)
    {
        mHost.createPool(pool);
    }

    bool is_host_mem_pool(c10::MempoolId_t pool)
    {
        return mHost.hasPool(pool);
    }

    bool retain_pool(c10::MempoolId_t pool)
    {
        return mHost.retainPool(pool);
    }

    int get_pool_use_count(c10::MempoolId_t pool)
    {
        return mHost.getUserCount(pool);
    }

    void begin_allocate_current_thread_to_pool(c10::MempoolId_t pool)
    {
        mHost.beginRoute(pool);
    }

    void end_allocate_current_thread_to_pool(c10::MempoolId_t pool)
    {
        mHost.endRoute(pool);
    }

    // NOLINTEND(modernize-use-override, readability-identifier-naming)

private:
    static void freeBlock(void* block)
    {
        if (block != nullptr)
        {
            detail::logFailure([block] { instance().free(block); });
        }
    }

    void free(void* block)
    {
        if (!mHistory.isWatched())
        {
            mHost.free(block);
            return;
        }
        auto const context = mHistory.gather(caching::RecordContext::ALL);
        auto const paused = mHistory.pause();
        mHistory.recordFree(onHost(mHost.free(block)), context);
    }

    void* pin(std::size_t bytes)
    {
        // Pinning needs a context, and one on a GPU that the process does not use would cost hundreds of MiB there.
        c10::cuda::OptionalCUDAGuard const guard{c10::cuda::getDeviceIndexWithPrimaryContext()};
        try
        {
            auto const context = mHistory.gather(caching::RecordContext::STATE);
            auto const allocation = onHost(mHost.allocate(bytes, context));
            mHistory.record(History::Action::ALLOC, allocation, context);
            return allocation.address;
        }
        catch (OutOfMemory const& error)
        {
            TORCH_CHECK_WITH(OutOfMemoryError, false, "Out of pinned memory. Tensorhold: ", error.what());
        }
    }

    framework::PinnedCache mHost;
    std::atomic<int> mCaptures{};
    History mHistory;
    //! What the program pinned with cudaHostRegister while the history was on. The history's pause guards it.
    std::map<void*, framework::Allocation> mRegistered;
};

} // namespace

void installHostAllocator()
{
    at::setHostAllocator(c10::kCUDA, &Pinned::instance(), kPriority);
}

} // namespace tensorhold::shim
