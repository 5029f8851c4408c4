#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/group/group.h"

#include <mpi.h>

#include <algorithm>
#include <thread>
#include <vector>

//! \file
//! Header-only, so that the library links no MPI.

namespace tensorhold
{
namespace detail
{

inline void checkMpi(int result, char const* name)
{
    if (result != MPI_SUCCESS)
    {
        char text[MPI_MAX_ERROR_STRING] = {};
        int length = 0;
        MPI_Error_string(result, text, &length);
        throw Error{std::string{name} + ": " + text};
    }
}

//! On a communicator of its own, where errors are returned and no call of the engine's can match.
inline void allGatherWithMpi(
    MPI_Comm communicator, std::span<std::byte const> mine, std::span<std::byte> all, std::chrono::milliseconds timeout)
{
    struct Pending
    {
        std::vector<std::byte> mine;
        std::vector<std::byte> all;
        MPI_Comm own = MPI_COMM_NULL;
        MPI_Request request = MPI_REQUEST_NULL;
    };

    auto pending = std::make_unique<Pending>(Pending{{mine.begin(), mine.end()}, {all.begin(), all.end()}});
    auto const deadline = std::chrono::steady_clock::now() + timeout;
    auto const finish = [&]
    {
        for (int isDone = 0;
             checkMpi(MPI_Test(&pending->request, &isDone, MPI_STATUS_IGNORE), "MPI_Test"), isDone == 0;)
        {
            if (std::chrono::steady_clock::now() > deadline)
            {
                // A collective cannot be cancelled, and may yet write to these.
                static auto& abandoned = *new std::vector<std::unique_ptr<Pending>>;
                abandoned.push_back(std::move(pending));
                throw Error{"not every MPI rank came within " + std::to_string(timeout.count()) + " ms"};
            }
            std::this_thread::sleep_for(std::chrono::microseconds{100});
        }
    };
    checkMpi(MPI_Comm_idup(communicator, &pending->own, &pending->request), "MPI_Comm_idup");
    finish();
    checkMpi(MPI_Comm_set_errhandler(pending->own, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    auto const bytes = static_cast<int>(mine.size());
    checkMpi(MPI_Iallgather(pending->mine.data(), bytes, MPI_BYTE, pending->all.data(), bytes, MPI_BYTE, pending->own,
                 &pending->request),
        "MPI_Iallgather");
    finish();
    std::ranges::copy(pending->all, all.begin());
    checkMpi(MPI_Comm_free(&pending->own), "MPI_Comm_free");
}

} // namespace detail

//! Collective over `communicator`, whose ranks the group takes. The group makes no MPI call afterwards.
[[nodiscard]] inline Group makeMpiGroup(MPI_Comm communicator = MPI_COMM_WORLD, GroupOptions const& options = {})
{
    int hasBegun = 0;
    int hasEnded = 0;
    MPI_Initialized(&hasBegun);
    MPI_Finalized(&hasEnded);
    if (hasBegun == 0 || hasEnded != 0 || communicator == MPI_COMM_NULL)
    {
        throw Error{"makeMpiGroup: needs a communicator that is not null, between MPI_Init and MPI_Finalize"};
    }
    int rank = 0;
    int size = 0;
    detail::checkMpi(MPI_Comm_rank(communicator, &rank), "MPI_Comm_rank");
    detail::checkMpi(MPI_Comm_size(communicator, &size), "MPI_Comm_size");
    return {rank, size,
        [communicator](auto mine, auto all, auto timeout)
        { detail::allGatherWithMpi(communicator, mine, all, timeout); },
        options};
}

} // namespace tensorhold
