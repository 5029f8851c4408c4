#include "../allocator.h"

#include <rmm/cuda_device.hpp>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <rmm/version_config.hpp>

#include <algorithm>
#include <utility>

namespace tensorhold::bench
{
namespace
{

//! 60 GiB, or most of a smaller card.
std::size_t upFrontBytes()
{
    return std::min(std::size_t{60} << 30, rmm::percent_of_free_device_memory(90));
}

template <typename Resource>
class RmmAllocator final : public Allocator
{
public:
    //! Any `maximum` keeps a pool from growing, which would make its span of addresses meaningless.
    template <typename... Maximum>
    RmmAllocator(StreamHandles streams, std::size_t bytes, Maximum... maximum)
        : mStreams{std::move(streams)}
        , mResource{rmm::mr::cuda_memory_resource{}, bytes, maximum...}
    {
    }

    void* allocate(std::size_t bytes, std::size_t stream) override
    {
        return mResource.allocate(cuda::stream_ref{mStreams[stream]}, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
    }

    void free(void* block, std::size_t bytes, std::size_t stream) override
    {
        mResource.deallocate(cuda::stream_ref{mStreams[stream]}, block, bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
    }

    std::optional<std::size_t> peakReservedBytes() override
    {
        return std::nullopt;
    }

private:
    StreamHandles mStreams;
    Resource mResource;
};

} // namespace

extern "C" Allocator* makeRmmPool(StreamHandles const& streams)
{
    auto const bytes = upFrontBytes();
    return new RmmAllocator<rmm::mr::pool_memory_resource>{streams, bytes, bytes};
}

extern "C" Allocator* makeRmmArena(StreamHandles const& streams)
{
    return new RmmAllocator<rmm::mr::arena_memory_resource>{streams, upFrontBytes()};
}

extern "C" char const* getRmmVersion()
{
    return RMM_VERSION;
}

} // namespace tensorhold::bench
