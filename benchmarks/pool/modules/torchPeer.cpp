#include "../allocator.h"

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <stdexcept>
#include <utility>

namespace tensorhold::bench
{
namespace
{

namespace caching = c10::cuda::CUDACachingAllocator;

//! Uses the raw calls, which do what `allocate` does less the lookup of the current stream and the DataPtr.
class TorchAllocator final : public Allocator
{
public:
    TorchAllocator(StreamHandles streams, bool expandable)
        : mStreams{std::move(streams)}
        , mExpandable{expandable}
    {
        if (mAllocator.name() != "native")
        {
            throw std::runtime_error{"the environment selects PyTorch's " + mAllocator.name() + " back end"};
        }
        c10::CachingAllocator::setAllocatorSettings(
            expandable ? "expandable_segments:True" : "expandable_segments:False");
        mAllocator.init(c10::cuda::device_count_ensure_non_zero());
    }

    void* allocate(std::size_t bytes, std::size_t stream) override
    {
        return mAllocator.raw_alloc_with_stream(bytes, mStreams[stream]);
    }

    void free(void* block, std::size_t /*bytes*/, std::size_t /*stream*/) override
    {
        mAllocator.raw_delete(block);
    }

    std::optional<std::size_t> peakReservedBytes() override
    {
        // PyTorch only warns where it cannot expand segments, which would put one mode's figures in the other's row.
        for (auto const& segment : mAllocator.snapshot().segments)
        {
            if (segment.is_expandable != mExpandable)
            {
                throw std::runtime_error{"PyTorch ignored the expandable_segments setting"};
            }
        }
        auto const all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
        return static_cast<std::size_t>(mAllocator.getDeviceStats(0).reserved_bytes[all].peak);
    }

private:
    caching::CUDAAllocator& mAllocator = *caching::get();
    StreamHandles mStreams;
    bool mExpandable;
};

} // namespace

extern "C" Allocator* makeTorch(StreamHandles const& streams)
{
    return new TorchAllocator{streams, false};
}

extern "C" Allocator* makeTorchExpandable(StreamHandles const& streams)
{
    return new TorchAllocator{streams, true};
}

} // namespace tensorhold::bench
