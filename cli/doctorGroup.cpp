// `tensorhold doctor --group`: each MPI rank takes a GPU of its host, and they try what an engine would do.

#include "tensorhold/interop/mpi.h"
#include "tensorhold/tensorhold.h"
#include "terminal.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>

namespace tensorhold::cli
{
namespace
{

GroupOptions chooseOptions()
{
    MPI_Comm host{};
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int place = 0;
    MPI_Comm_rank(host, &place);
    MPI_Comm_free(&host);
    if (common::getDeviceCount() == 0)
    {
        return {.memory = MemoryType::kCPU};
    }
    common::setDevice(place % common::getDeviceCount());
    return {};
}

//! Each rank writes its number into every rank's tensor, and then reads all of them.
void checkPeers(Group const& group, MulticastTensor const& tensor)
{
    BufferManager const manager;
    std::vector<std::int32_t> const ranks(group.getDomain().begin(), group.getDomain().end());
    auto const place = std::ranges::find(ranks, group.getRank()) - ranks.begin();
    for (auto* const peer : tensor.getPeers())
    {
        manager.copy(&ranks[place], *IBuffer::wrap(static_cast<std::int32_t*>(peer) + place, 1));
    }
    if (group.getDevice() >= 0)
    {
        manager.getStream().synchronize();
    }
    group.barrier();
    for (auto* const peer : tensor.getPeers())
    {
        std::vector<std::int32_t> found(ranks.size());
        manager.copy(*IBuffer::wrap(static_cast<std::int32_t*>(peer), found.size()), found.data());
        if (found != ranks)
        {
            throw Error{fmt::format("the ranks wrote {} to each other, but {} arrived", ranks, found)};
        }
    }
}

void report(Group const& group, MulticastTensor const& tensor)
{
    printItem("Shared memory",
        group.getDevice() < 0   ? "yes, on the host, since there is no GPU"
            : group.sharesGpu() ? "yes, with several ranks on one GPU"
                                : "yes, between GPUs");
    if (tensor.hasMulticast())
    {
        printItem("Multicast", "yes: a store and a reduction agree with the peer path");
    }
    else if (group.getDevice() >= 0 && !group.sharesGpu() && ipcNvlsSupported())
    {
        throw Error{"this GPU offers multicast, but it does not work; check nvidia-fabricmanager. "
            + tensor.getMulticastProblem()};
    }
    else
    {
        printItem("Multicast", "no: " + printable(tensor.getMulticastProblem()),
            "Peer addresses work without it. It takes one rank for each of several Hopper or later GPUs joined by "
            "NVSwitch, with nvidia-fabricmanager running.");
    }
}

void run()
{
    auto const group = makeMpiGroup(MPI_COMM_WORLD, chooseOptions());
    auto const& domain = group.getDomain();
    std::optional<MulticastTensor> tensor;
    if (domain.size() > 1)
    {
        checkPeers(group, tensor.emplace(ITensor::makeShape({std::ssize(domain)}), DataType::kINT32, domain, group));
    }
    group.close();
    if (group.getRank() != *domain.begin())
    {
        return;
    }
    printItem("Domain", fmt::format("ranks {} of {}", fmt::join(domain, ", "), group.getSize()));
    if (tensor)
    {
        report(group, *tensor);
    }
    else
    {
        printItem("Shared memory", "not checked, since this rank is alone on its host",
            "Run it with a rank for each GPU: mpirun -n 8 tensorhold doctor --group");
    }
}

} // namespace
} // namespace tensorhold::cli

int main(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    try
    {
        tensorhold::cli::run();
    }
    catch (std::exception const& error)
    {
        tensorhold::cli::printNotice(tensorhold::cli::printable(error.what()));
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    MPI_Finalize();
}
