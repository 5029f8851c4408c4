#pragma once

#include "memory/residency/reservation.h"
#include "tensorhold/device/cudaStream.h"

namespace tensorhold
{

//! Fills newly committed pages with zeros, ahead of all the work that is queued afterwards on any stream, and without
//! waiting for running kernels. Not thread-safe.
class Zeroer
{
public:
    //! `device` is -1 for the host.
    explicit Zeroer(int device) noexcept
        : mDevice{device}
    {
    }

    void zero(detail::pool::Commit& commit);

private:
    //! Makes the stream wait for the work that still uses pages which were taken back.
    void follow(UseSet& earlierUses);

    int mDevice;
    std::optional<CudaStream> mStream;
};

} // namespace tensorhold
