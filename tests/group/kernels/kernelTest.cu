// The device header in real kernels of several processes.

#include "group/world.h"
#include "support/graph.h"
#include "tensorhold/group/inKernel.h"

#include <cuda_runtime.h>

#include <csignal>

namespace tensorhold::test
{
namespace
{

constexpr int kThreads = 64;

//! Each thread has one packet. The last rank adds up all ranks' and gives them the sum.
template <typename T>
__global__ void addUp(TeamPointer<T> team, BarrierRef barrier)
{
    for (int item = 0; item < Packet<T>::kCount; ++item)
    {
        auto const element = threadIdx.x * Packet<T>::kCount + item;
        team.peers[team.index][element] = static_cast<T>(static_cast<float>((element + team.index) % 3));
    }
    if (syncBlocks(barrier, 0) && team.index == team.size - 1)
    {
        storeToAll(team, threadIdx.x, sumOfAll(team, threadIdx.x));
    }
    static_cast<void>(syncBlocks(barrier, 0));
}

//! Counts in element 0, and in element 1 the times that a rank saw the count short after the barrier.
__global__ void count(TeamPointer<std::int64_t> team, BarrierRef barrier)
{
    auto volatile* const own = team.peers[team.index];
    auto const before = own[0];
    if (syncBlocks(barrier, 0))
    {
        addToAll(team, 0, std::int64_t{1});
    }
    if (!syncBlocks(barrier, 0) || own[0] != before + team.size * kThreads)
    {
        addToAll(team, 1, std::int64_t{1});
    }
}

__global__ void addOne(TeamPointer<std::int64_t> team)
{
    addToAll(team, 0, std::int64_t{1});
}

template <typename T>
void expectSums(Rank const& rank, Group const& group, DeviceBarrier const& barrier)
{
    std::vector<T> values(kThreads * Packet<T>::kCount);
    MulticastBuffer buffer{values.size() * sizeof(T), DataType::kUINT8, group.getDomain(), group};
    BufferManager const manager;
    addUp<<<1, kThreads, 0, manager.getStream().get()>>>(buffer.getTeamPointer<T>(), barrier.getRef());
    manager.copy(buffer, values.data());
    barrier.check();
    for (std::size_t element = 0; element < values.size(); ++element)
    {
        float sum = 0;
        for (int peer = 0; peer < rank.size; ++peer)
        {
            sum += static_cast<float>((element + peer) % 3);
        }
        ASSERT_EQ(static_cast<float>(values[element]), sum) << "element " << element << " of " << sizeof(T) << " bytes";
    }
}

TEST(GroupKernels, SumEveryTypeAndReplayABarrierInAGraph)
{
    for (int const size : {2, 4})
    {
        runRanks(size,
            [](Rank const& rank)
            {
                auto const group = rank.join();
                DeviceBarrier const barrier{group.getDomain(), 1, group};
                expectSums<float>(rank, group, barrier);
                expectSums<double>(rank, group, barrier);
                expectSums<__half>(rank, group, barrier);
                expectSums<__nv_bfloat16>(rank, group, barrier);
                expectSums<__nv_fp8_e4m3>(rank, group, barrier);
                expectSums<std::int32_t>(rank, group, barrier);
                expectSums<std::uint64_t>(rank, group, barrier);

                MulticastBuffer counts{2, DataType::kINT64, group.getDomain(), group};
                ASSERT_EQ(counts.getAtomicsProblem(), "");
                BufferManager const manager;
                auto const& stream = manager.getStream();
                manager.setZero(counts);
                CapturedGraph graph{stream};
                count<<<1, kThreads, 0, stream.get()>>>(counts.getTeamPointer<std::int64_t>(), barrier.getRef());
                graph.end();
                for (int replay = 0; replay < 10; ++replay)
                {
                    graph.launch(stream);
                }
                std::array<std::int64_t, 2> found{};
                manager.copy(counts, found.data());
                EXPECT_EQ(found, (std::array<std::int64_t, 2>{10 * rank.size * kThreads, 0}));
                barrier.check();
                group.close();
            });
    }
}

TEST(GroupKernels, AddToAllFailsTheKernelWithoutNativeAtomics)
{
    // The ruined context cannot be cleaned up, so the rank ends at once.
    World world{1,
        [](Rank const& rank)
        {
            rank.takeGpu();
            TeamPointer<std::int64_t> team{{}, {}, 0, 1, false};
            ASSERT_EQ(cudaMalloc(&team.peers[0], sizeof(std::int64_t)), cudaSuccess);
            addOne<<<1, 1>>>(team);
            EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
            team.lacksAtomics = true;
            addOne<<<1, 1>>>(team);
            EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorAssert);
        },
        false};
    EXPECT_TRUE(world.endsWell());
}

TEST(GroupKernels, AWaitEndsAtItsTimeoutOrWhenTheGroupBreaks)
{
    for (bool const timesOut : {true, false})
    {
        World world{2,
            [timesOut](Rank const& rank)
            {
                auto const group = rank.join();
                auto const timeout = timesOut ? 200ms : 20s;
                DeviceBarrier const barrier{group.getDomain(), 1, group, timeout};
                MulticastBuffer counts{2, DataType::kINT64, group.getDomain(), group};
                if (rank.index == 1)
                {
                    std::raise(SIGKILL);
                }
                CudaStream const stream;
                count<<<1, kThreads, 0, stream.get()>>>(counts.getTeamPointer<std::int64_t>(), barrier.getRef());
                if (!timesOut)
                {
                    EXPECT_THROW_WITH(group.barrier(), Error, "rank 1");
                }
                stream.synchronize();
                EXPECT_THROW_WITH(barrier.check(), Error, "rank 1", timesOut ? "did not arrive" : "has ended");
            }};
        EXPECT_TRUE(world.endsWell(1));
    }
}

} // namespace
} // namespace tensorhold::test
