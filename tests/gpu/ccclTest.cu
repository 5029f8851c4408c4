#include "support/resourceRef.h"
#include "tensorhold/tensorhold.h"

#include <cub/device/device_reduce.cuh>
#include <gtest/gtest.h>
#include <thrust/sort.h>
#include <thrust/system/cuda/execution_policy.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace tensorhold::test
{
namespace
{

std::vector<std::int32_t> randomValues()
{
    std::mt19937 random{1};
    std::vector<std::int32_t> values(1 << 20);
    std::generate(values.begin(), values.end(), [&] { return static_cast<std::int32_t>(random() % 1000); });
    return values;
}

TEST(Cccl, ThrustSortsWithScratchFromThePool)
{
    BufferManager const manager;
    auto const& stream = manager.getStream();
    auto values = randomValues();
    auto const keys = manager.copyFrom(values, MemoryType::kGPU);
    auto* const first = bufferCast<std::int32_t>(*keys);
    auto const& pool = DevicePool::forDevice(stream.getDevice());
    auto const before = pool.getStats();

    thrust::sort(thrust::cuda::par_nosync(ThrustScratch{stream}).on(stream.get()), first, first + values.size());

    EXPECT_GT(pool.getStats().allocations, before.allocations);
    EXPECT_EQ(pool.getStats().liveBytes, before.liveBytes);
    std::vector<std::int32_t> sorted(values.size());
    manager.copy(*keys, sorted.data());
    std::sort(values.begin(), values.end());
    EXPECT_TRUE(sorted == values);
}

TEST(Cccl, CubReducesWithScratchFromTheResource)
{
    BufferManager const manager;
    auto* const stream = manager.getStream().get();
    auto const values = randomValues();
    auto const input = manager.copyFrom(values, MemoryType::kGPU);
    auto const output = manager.gpu(1, DataType::kINT32);
    std::size_t bytes = 0;
    auto const reduce = [&](void* scratch)
    {
        return cub::DeviceReduce::Sum(scratch, bytes, bufferCast<std::int32_t>(*input),
            bufferCast<std::int32_t>(*output), static_cast<int>(values.size()), stream);
    };

    DevicePoolResource resource;
    ASSERT_EQ(reduce(nullptr), cudaSuccess);
    auto* const scratch = allocateThrough(resource, bytes, stream);
    EXPECT_NE(DevicePool::owning(scratch), nullptr);
    EXPECT_EQ(reduce(scratch), cudaSuccess);
    freeThrough(resource, scratch, bytes, stream);

    std::int32_t sum = 0;
    manager.copy(*output, &sum);
    EXPECT_EQ(sum, std::accumulate(values.begin(), values.end(), 0));
}

} // namespace
} // namespace tensorhold::test
