// PyTorch's pinned memory.

#include "shim.h"
#include "tensorhold/core/error.h"
#include "tensorhold/core/log.h"
#include "tensorhold/detail/interop/framework/pinnedCache.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAGuard.h>

namespace tensorhold::shim
{
namespace
{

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

    void begin_allocate_to_pool(c10::MempoolId_t /*pool*/, std::function<bool(c10::Stream)> /*filter*/) override
    {
        ++mCaptures;
    }

    void end_allocate_to_pool(c10::MempoolId_t /*pool*/) override
    {
        --mCaptures;
    }

    //! A block that a capture allocated or copied lasts as long as the graph itself, so there is no pool to release.
    void release_pool(c10::MempoolId_t /*pool*/) override {}

private:
    static void freeBlock(void* block)
    {
        if (block != nullptr)
        {
            detail::logFailure([block] { instance().mHost.free(block); });
        }
    }

    void* pin(std::size_t bytes)
    {
        // Pinning needs a context, and one on a GPU that the process does not use would cost hundreds of MiB there.
        c10::cuda::OptionalCUDAGuard const guard{c10::cuda::getDeviceIndexWithPrimaryContext()};
        try
        {
            return mHost.allocate(bytes);
        }
        catch (OutOfMemory const& error)
        {
            TORCH_CHECK_WITH(OutOfMemoryError, false, "Out of pinned memory. Tensorhold: ", error.what());
        }
    }

    framework::PinnedCache mHost;
    std::atomic<int> mCaptures{};
};

} // namespace

void installHostAllocator()
{
    at::setHostAllocator(c10::kCUDA, &Pinned::instance());
}

} // namespace tensorhold::shim
