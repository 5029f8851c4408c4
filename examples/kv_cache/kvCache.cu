// A KV cache that grows under a captured graph, has blocks offloaded, sleeps and wakes. Every value is checked.
//
//     build/release/bin/kv_cache

#include <tensorhold/tensorhold.h>

#include <cuda_runtime.h>

#include <iostream>
#include <numeric>
#include <vector>

using namespace tensorhold;

namespace
{

constexpr int kLayers = 4;
constexpr int kLayerElements = 1 << 16;
constexpr int kBlockElements = kLayers * kLayerElements;
constexpr int kBlocksAStep = 32;
constexpr int kMostBlocks = 1 << 16; // 64 GiB of addresses, which cost no memory.

//! The blocks come first, so that growth leaves every index where it was.
Shape shapeFor(int blocks)
{
    return ITensor::makeShape({blocks, kLayers, kLayerElements});
}

__host__ __device__ std::int32_t valueAt(std::size_t element)
{
    return static_cast<std::int32_t>(element * 31 % 1000003 + 1);
}

//! Stands for a decoding step. It reads its position from memory, so that one graph serves every step.
__global__ void appendBlocks(std::int32_t* cache, std::int32_t const* firstBlock)
{
    auto const element = std::size_t{kBlockElements} * *firstBlock + blockIdx.x * blockDim.x + threadIdx.x;
    cache[element] = valueAt(element);
}

void require(cudaError_t result)
{
    if (result != cudaSuccess)
    {
        throw std::runtime_error{cudaGetErrorString(result)};
    }
}

void expectEveryValue(BufferManager const& manager, ITensor const& cache, char const* when)
{
    std::vector<std::int32_t> values(cache.getSize());
    manager.copy(cache, values.data());
    for (std::size_t element = 0; element < values.size(); ++element)
    {
        if (values[element] != valueAt(element))
        {
            throw std::runtime_error{"element " + std::to_string(element) + " is wrong " + when};
        }
    }
    std::cout << "All " << values.size() << " values are right " << when << ", at " << cache.data() << '\n';
}

std::unique_ptr<GrowableTensor> makeCache()
{
    TagScope const scope{"kv_cache", {.isSleepable = true}};
    return std::make_unique<GrowableTensor>(shapeFor(1), shapeFor(kMostBlocks), DataType::kINT32);
}

void run()
{
    BufferManager const manager;
    auto const& stream = manager.getStream();
    auto const cache = makeCache();
    auto const position = manager.gpu(1, DataType::kINT32);

    cudaGraph_t graph{};
    cudaGraphExec_t instance{};
    require(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
    appendBlocks<<<kBlocksAStep * kBlockElements / 256, 256, 0, stream.get()>>>(
        bufferCast<std::int32_t>(*cache), bufferCast<std::int32_t>(*position));
    require(cudaStreamEndCapture(stream.get(), &graph));
    require(cudaGraphInstantiate(&instance, graph));

    std::int32_t blocks = 0;
    auto const step = [&]
    {
        cache->reshape(shapeFor(blocks + kBlocksAStep)); // No copy, and no wait for the step before.
        manager.copy(&blocks, *position);
        require(cudaGraphLaunch(instance, stream.get()));
        blocks += kBlocksAStep;
    };
    while (blocks < 256)
    {
        step();
    }
    expectEveryValue(manager, *cache, "after growing");

    std::vector<std::int32_t> const offloaded{200, 3, 77, 4};
    std::vector<std::int32_t> slots(offloaded.size());
    std::iota(slots.begin(), slots.end(), 0);
    auto const spill = BufferManager::pinned(shapeFor(static_cast<int>(slots.size())), DataType::kINT32);
    auto const onGpu = BlockCache::blockFirst(TensorRef::of(*cache));
    auto const onHost = BlockCache::blockFirst(TensorRef::of(*spill));
    copyBlocks(onGpu, offloaded, onHost, slots, stream);
    for (auto const block : offloaded)
    {
        fill(TensorRef::of(*cache).select(0, block), 0, stream); // As another request would overwrite it.
    }

    auto const before = manager.memoryPoolReserved();
    sleepTag("kv_cache");
    std::cout << "Asleep, the pool holds " << formatByteSize(manager.memoryPoolReserved()) << " in place of "
              << formatByteSize(before) << '\n';
    wakeTag("kv_cache");

    copyBlocks(onHost, slots, onGpu, offloaded, stream);
    step();
    expectEveryValue(manager, *cache, "after offloading, a sleep and one more step of the same graph");
    require(cudaGraphExecDestroy(instance));
    require(cudaGraphDestroy(graph));
}

} // namespace

int main()
{
    try
    {
        run();
        return EXIT_SUCCESS;
    }
    catch (std::exception const& error)
    {
        std::cerr << "kv_cache: " << error.what() << '\n';
        return EXIT_FAILURE;
    }
}
