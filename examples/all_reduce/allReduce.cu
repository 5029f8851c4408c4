// A sum over all ranks of a host, in one kernel. Each rank reduces its part of the tensor and writes it to all.
//
//     make examples
//     mpirun -n 4 build/release/bin/all_reduce
//
// Without a GPU the same steps run on the host.

#include <tensorhold/group/inKernel.h>
#include <tensorhold/interop/mpi.h>
#include <tensorhold/tensorhold.h>

#include <iostream>

using namespace tensorhold;

namespace
{

constexpr std::size_t kPackets = 1 << 16;
constexpr std::size_t kElements = kPackets * Packet<float>::kCount;
constexpr int kBlocks = 8;
constexpr int kThreads = 256;

__host__ __device__ void reducePart(TeamPointer<float> const& team, std::size_t worker, std::size_t workers)
{
    auto const end = kPackets * (team.index + 1) / team.size;
    for (auto packet = kPackets * team.index / team.size + worker; packet < end; packet += workers)
    {
        storeToAll(team, packet, sumOfAll(team, packet));
    }
}

//! Each block has a channel, on which it meets the same block of every other rank.
__global__ void allReduce(__grid_constant__ TeamPointer<float> const team, __grid_constant__ BarrierRef const barrier)
{
    if (syncBlocks(barrier, blockIdx.x))
    {
        reducePart(team, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
        static_cast<void>(syncBlocks(barrier, blockIdx.x));
    }
}

//! Small whole numbers, whose sum is exact in any order.
float inputOf(int rank, std::size_t element)
{
    return static_cast<float>((element * 31 + rank * 17) % 1021);
}

//! Returns the number of wrong elements.
std::size_t run(Group const& group)
{
    auto const& ranks = group.getDomain();
    MulticastTensor tensor{ITensor::makeShape({kElements}), DataType::kFLOAT, ranks, group};
    DeviceBarrier const barrier{ranks, kBlocks, group};
    auto const team = tensor.getTeamPointer<float>();

    std::vector<float> values(kElements);
    for (std::size_t element = 0; element < kElements; ++element)
    {
        values[element] = inputOf(group.getRank(), element);
    }
    BufferManager const manager;
    manager.copy(values.data(), tensor);
    if (group.getDevice() >= 0)
    {
        allReduce<<<kBlocks, kThreads, 0, manager.getStream().get()>>>(team, barrier.getRef());
    }
    else if (arriveAndWait(barrier.getRef()))
    {
        reducePart(team, 0, 1);
        static_cast<void>(arriveAndWait(barrier.getRef()));
    }
    manager.copy(tensor, values.data());
    barrier.check();

    std::size_t wrong = 0;
    for (std::size_t element = 0; element < kElements; ++element)
    {
        float sum = 0;
        for (auto const rank : ranks)
        {
            sum += inputOf(rank, element);
        }
        wrong += values[element] != sum ? 1 : 0;
    }
    std::cout << "rank " + std::to_string(group.getRank()) + ": " + std::to_string(kElements - wrong) + " of "
            + std::to_string(kElements) + " sums are right, through "
            + (tensor.hasMulticast() ? "multicast" : "peer addresses, since " + tensor.getMulticastProblem()) + "\n";
    group.close();
    return wrong;
}

} // namespace

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    try
    {
        auto const gpus = common::getDeviceCount();
        if (gpus > 0)
        {
            common::setDevice(rank % gpus);
        }
        auto const wrong
            = run(makeMpiGroup(MPI_COMM_WORLD, {.memory = gpus > 0 ? MemoryType::kGPU : MemoryType::kCPU}));
        MPI_Finalize();
        return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    catch (Error const& error)
    {
        std::cerr << error.what() << '\n';
        return MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}
