#pragma once

#include "device/driver.h"

#include <cstdint>

namespace tensorhold
{

//! For a hit: finds the id of a stream other than the default ones, without harm to a guarded capture. False during a
//! capture or under a guard, and for any trouble, which the slow path will report.
[[nodiscard]] bool findStreamId(CUstream stream, std::uint64_t& id) noexcept;

//! Holds a read lock that keeps every CaptureGuard from being made or destroyed. While it lives, no guarded capture can
//! begin or end on a stream for which forbidsStream is false, so what the driver says of that stream stays true. Do not
//! nest two of these. While holding one, do not take a lock that other code holds when it makes one.
class SteadyCaptures
{
public:
    SteadyCaptures();
    SteadyCaptures(SteadyCaptures const&) = delete;
    SteadyCaptures& operator=(SteadyCaptures const&) = delete;
    ~SteadyCaptures();

    //! True if another thread is beginning or ending a capture that a call on `stream` could ruin.
    [[nodiscard]] bool forbidsStream(CUstream stream) const noexcept;

    //! True if a guarded or watched capture would be ruined by an event for the whole of `device`.
    [[nodiscard]] bool forbidsDevice(int device) const;
};

} // namespace tensorhold
