#include "../allocator.h"
#include "support/checkCuda.h"

#include <cstdint>
#include <limits>
#include <utility>

namespace tensorhold::bench
{
namespace
{

class MallocAsync final : public Allocator
{
public:
    explicit MallocAsync(StreamHandles streams)
        : mStreams{std::move(streams)}
    {
        checkCuda(cudaDeviceGetDefaultMemPool(&mPool, 0), "cudaDeviceGetDefaultMemPool");
        // By default the pool gives its memory back at every synchronisation.
        auto threshold = std::numeric_limits<std::uint64_t>::max();
        checkCuda(cudaMemPoolSetAttribute(mPool, cudaMemPoolAttrReleaseThreshold, &threshold), "release threshold");
    }

    void* allocate(std::size_t bytes, std::size_t stream) override
    {
        void* block = nullptr;
        checkCuda(cudaMallocAsync(&block, bytes, mStreams[stream]), "cudaMallocAsync");
        return block;
    }

    void free(void* block, std::size_t /*bytes*/, std::size_t stream) override
    {
        checkCuda(cudaFreeAsync(block, mStreams[stream]), "cudaFreeAsync");
    }

    std::optional<std::size_t> peakReservedBytes() override
    {
        std::uint64_t bytes = 0;
        checkCuda(cudaMemPoolGetAttribute(mPool, cudaMemPoolAttrReservedMemHigh, &bytes), "reserved memory");
        return bytes;
    }

private:
    StreamHandles mStreams;
    cudaMemPool_t mPool{};
};

} // namespace

extern "C" Allocator* makeMallocAsync(StreamHandles const& streams)
{
    return new MallocAsync{streams};
}

} // namespace tensorhold::bench
