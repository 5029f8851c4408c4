#pragma once

#include "standin/device.h"
#include "standin/queue.h"

#include <set>

namespace tensorhold::standin
{

struct Capture;

//! A place in a capture.
struct CapturePoint
{
    std::shared_ptr<Capture> capture; //!< Null outside one.
    std::set<std::size_t> behind;     //!< The nodes that come before it.
};

struct Stream
{
    Device& device;
    unsigned int flags{};
    int priority{};
    bool isLegacy{};
    std::shared_ptr<Queue> queue{};
    std::uint64_t id = nextSerial();
    CapturePoint captured{};

    [[nodiscard]] bool isBlocking() const noexcept
    {
        return (flags & CU_STREAM_NON_BLOCKING) == 0;
    }

    //! Queues `work`, or adds it to the stream's capture.
    void submit(Work work, Point after = {});
    //! Returns the point at which this stream's work so far is done, with any work that the legacy stream's rules put
    //! before it.
    [[nodiscard]] Point mark();
};

using StreamPtr = std::shared_ptr<Stream>;

[[nodiscard]] StreamPtr streamOf(CUstream handle);

//! Returns the point at which all the work now queued on the device is done.
[[nodiscard]] Point endOf(Device const& device);

//! Makes all work that is queued on the device from now on wait for `point`.
void holdBack(Device const& device, Point const& point);

} // namespace tensorhold::standin
