// A sparse KV cache that grows under a captured graph, has blocks in its middle offloaded and freed, sleeps and wakes.
// Every value is checked.
//
//     make examples
//     build/release/bin/kv_cache

#include <tensorhold/tensorhold.h>

#include <cuda_runtime.h>

#include <iostream>
#include <numeric>
#include <vector>

using namespace tensorhold;

namespace
{

constexpr int kBlockElements = 1 << 16; // 256 KiB, so eight blocks fill a page.
constexpr int kBlocksAStep = 32;
constexpr int kMostBlocks = 1 << 17; // 64 GiB of addresses, which cost no memory.

//! Keys, and then values.
Shape shapeFor(int blocks)
{
    return ITensor::makeShape({2, blocks, kBlockElements});
}

__host__ __device__ std::size_t startOf(int half, int block)
{
    return (std::size_t{kMostBlocks} * half + block) * kBlockElements;
}

__host__ __device__ std::int32_t valueAt(std::size_t element)
{
    return static_cast<std::int32_t>(element * 31 % 1000003 + 1);
}

//! Stands for a decoding step. It reads its position from memory, so that one graph serves every step.
__global__ void appendBlocks(std::int32_t* cache, std::int32_t const* firstBlock)
{
    auto const element = startOf(blockIdx.y, *firstBlock) + blockIdx.x * blockDim.x + threadIdx.x;
    cache[element] = valueAt(element);
}

void require(cudaError_t result)
{
    if (result != cudaSuccess)
    {
        throw std::runtime_error{cudaGetErrorString(result)};
    }
}

void expectEveryValue(TensorRef const& cache, int blocks, CudaStream const& stream, char const* when)
{
    std::vector<std::int32_t> values(static_cast<std::size_t>(blocks) * kBlockElements);
    for (int half = 0; half < 2; ++half)
    {
        auto const used = cache.select(0, half).narrow(0, 0, blocks);
        copy(used, TensorRef::of(values.data(), used.type, used.shape), stream);
        for (std::size_t index = 0; index < values.size(); ++index)
        {
            if (auto const element = startOf(half, 0) + index; values[index] != valueAt(element))
            {
                throw std::runtime_error{"element " + std::to_string(element) + " is wrong " + when};
            }
        }
    }
    std::cout << "All " << blocks << " blocks are right " << when << ", at " << cache.data << '\n';
}

std::unique_ptr<SparseTensor> makeCache()
{
    TagScope const scope{"kv_cache", {.isSleepable = true}};
    return std::make_unique<SparseTensor>(shapeFor(kMostBlocks), DataType::kINT32, MemoryType::kGPU, 0, 2 * kMiB);
}

void run()
{
    BufferManager const manager;
    auto const& stream = manager.getStream();
    auto const cache = makeCache();
    auto const all = TensorRef::of(*cache);
    auto const position = manager.gpu(1, DataType::kINT32);

    cudaGraph_t graph{};
    cudaGraphExec_t instance{};
    require(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
    appendBlocks<<<dim3(kBlocksAStep * kBlockElements / 256, 2), 256, 0, stream.get()>>>(
        bufferCast<std::int32_t>(*cache), bufferCast<std::int32_t>(*position));
    require(cudaStreamEndCapture(stream.get(), &graph));
    require(cudaGraphInstantiate(&instance, graph));

    std::int32_t blocks = 0;
    auto const step = [&]
    {
        commit(all.narrow(1, blocks, kBlocksAStep)); // No copy, and no wait for the step before.
        manager.copy(&blocks, *position);
        require(cudaGraphLaunch(instance, stream.get()));
        blocks += kBlocksAStep;
    };
    while (blocks < 256)
    {
        step();
    }
    expectEveryValue(all, blocks, stream, "after growing");

    // A request pauses. Its blocks go to the host, and their pages return to the pool once that copy is done.
    constexpr int kFirstOffloaded = 64;
    constexpr int kOffloaded = 96;
    std::vector<std::int32_t> offloaded(kOffloaded);
    std::vector<std::int32_t> slots(kOffloaded);
    std::iota(offloaded.begin(), offloaded.end(), kFirstOffloaded);
    std::iota(slots.begin(), slots.end(), 0);
    auto const spill = BufferManager::pinned(shapeFor(kOffloaded), DataType::kINT32);
    auto const onGpu = BlockCache::layerFirst(all);
    auto const onHost = BlockCache::layerFirst(TensorRef::of(*spill));
    auto const middle = all.narrow(1, kFirstOffloaded, kOffloaded);
    auto const committed = cache->getMemory().getCommittedBytes();
    copyBlocks(onGpu, offloaded, onHost, slots, stream);
    decommit(middle);
    std::cout << "With its middle freed, the cache has " << formatByteSize(cache->getMemory().getCommittedBytes())
              << " in place of " << formatByteSize(committed) << '\n';

    auto const before = manager.memoryPoolReserved();
    sleepTag("kv_cache");
    std::cout << "Asleep, the pool holds " << formatByteSize(manager.memoryPoolReserved()) << " in place of "
              << formatByteSize(before) << '\n';
    wakeTag("kv_cache");

    commit(middle);
    copyBlocks(onHost, slots, onGpu, offloaded, stream);
    step();
    expectEveryValue(all, blocks, stream, "after offloading, a sleep and one more step of the same graph");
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
