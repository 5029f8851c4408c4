#include "../allocator.h"

#include <rmm/cuda_device.hpp>
#include <rmm/mr/device/arena_memory_resource.hpp>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

#include <algorithm>
#include <utility>

namespace tensorhold::bench
{
namespace
{

using Upstream = rmm::mr::cuda_memory_resource;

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
        , mResource{&mUpstream, bytes, maximum...}
    {
    }

    void* allocate(std::size_t bytes, std::size_t stream) override
    {
        return mResource.allocate(bytes, rmm::cuda_stream_view{mStreams[stream]});
    }

    void free(void* block, std::size_t bytes, std::size_t stream) override
    {
        mResource.deallocate(block, bytes, rmm::cuda_stream_view{mStreams[stream]});
    }

    std::optional<std::size_t> peakReservedBytes() override
    {
        return std::nullopt;
    }

private:
    StreamHandles mStreams;
    Upstream mUpstream;
    Resource mResource;
};

} // namespace

extern "C" Allocator* makeRmmPool(StreamHandles const& streams)
{
    auto const bytes = upFrontBytes();
    return new RmmAllocator<rmm::mr::pool_memory_resource<Upstream>>{streams, bytes, bytes};
}

extern "C" Allocator* makeRmmArena(StreamHandles const& streams)
{
    return new RmmAllocator<rmm::mr::arena_memory_resource<Upstream>>{streams, upFrontBytes()};
}

} // namespace tensorhold::bench
