// Run by run.sh, on two ranks: the MPI adapter when it is called too early, and when a rank never comes.

#include "tensorhold/interop/mpi.h"

#include <iostream>

int main(int argc, char** argv)
{
    using namespace tensorhold;
    auto const attempt = []
    {
        try
        {
            static_cast<void>(
                makeMpiGroup(MPI_COMM_WORLD, {.memory = MemoryType::kCPU, .timeout = std::chrono::milliseconds{200}}));
        }
        catch (Error const& error)
        {
            std::cout << error.what() << std::endl;
        }
    };
    attempt();
    MPI_Init(&argc, &argv);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
    {
        attempt();
        MPI_Abort(MPI_COMM_WORLD, 0);
    }
    std::this_thread::sleep_for(std::chrono::seconds{30});
}
