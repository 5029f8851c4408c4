#pragma once

#include "device/driver.h"

namespace tensorhold
{

//! While one lives, no CaptureGuard is made or destroyed. So a guarded capture cannot begin or end on a stream that it
//! does not forbid, and what the driver says of that stream stays true.
//! They must not nest, and no lock may be taken under one that is held elsewhere while one is made.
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
